// Keeps a rank's latest profiles of its work, each with what follows from its calls alone.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "collector/knowledge/operator_work.h"
#include "collector/timeline/step_history.h"

namespace stallwatch {

struct CallFacts {
  // Operators nest, and autocast reports one twice, so of each nest only one call has this.
  std::optional<OperatorWork> work;
  uint64_t counted_calls = 0;  // These are the calls that did not repeat themselves.
  bool is_within_counted = false;
  bool holds_counted = false;
  bool takes_fallback = false;  // It calls an operator that IsFallbackOperator knows.
  // These two include the calls inside this one.
  uint64_t host_ns = 0;
  uint64_t kernel_ns = 0;
};

struct WorkProfile {
  // Returns by what the call's count is to be multiplied for a mean one of `steps`.
  double WeightOf(const pb::Work::Call& call, const StepAggregate& steps) const;
  // Returns how many mean ones of `steps` the profile covers.
  double StepsCovered(const StepAggregate& steps) const;

  // Each number of a parent or a module in this is 0, or that of an earlier call or of a listed module.
  pb::Work record;
  std::vector<CallFacts> facts;  // for each call
};

// These figures are of one profile, for a mean step.
struct WorkTotals {
  double flops = 0;
  double seconds = 0;
  double samples = 0;  // of one micro-batch, or 0 if unknown
};

class WorkHistory {
 public:
  void Add(const pb::Work& work, const StepHistory& history);

  // Returns whether the profiles are of the model that the rank runs now.
  bool IsCurrent(const StepHistory& history) const;
  // Returns whether another profile would tell more than those that are kept.
  bool WantsMore(const StepHistory& history) const;
  // Returns whether the profiled steps differ in their operations, and in their samples.
  bool FlopsVary() const;
  bool SamplesVary() const;

  const std::deque<WorkProfile>& profiles() const { return profiles_; }
  // This goes further back than the profiles do.
  const std::deque<WorkTotals>& totals() const { return totals_; }

 private:
  bool HasPaceChanged(const StepHistory& history) const;

  std::deque<WorkProfile> profiles_;
  std::deque<WorkTotals> totals_;
  // These are as they were at the last profile.
  uint64_t starts_ = 0;
  double step_s_ = 0;
};

}  // namespace stallwatch
