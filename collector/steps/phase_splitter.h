// Charges the time between boundaries to phases.
//
// Whether a module call was training or validation shows only later, when a backward pass follows it or does
// not. So spans wait here until the next backward pass or update settles them.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <vector>

#include "collector/steps/step_totals.h"

namespace stallwatch {

class PhaseSplitter {
 public:
  explicit PhaseSplitter(uint64_t start_ns) : last_ns_(start_ns) {}

  // `update_due`: there are gradients that no optimizer has used yet.
  void AddBoundary(uint64_t time_ns, const pb::Boundary& boundary, bool update_due);

  // PyTorch marks neither compiling nor the start of a loader, but a stack sample shows them.
  void AddSample(uint64_t time_ns, uint32_t activities, uint64_t weight_ns);

  // Closes the open span, with the counts of `end`.
  void Finish(uint64_t time_ns, const pb::Boundary& end = {});

  // Settles the waiting spans, and returns all the time since the last call.
  StepTotals Take();

  // The best guess before the span is settled.
  pb::Phase CurrentPhase() const;

  bool built_graph() const { return built_graph_; }
  // Whether the spans that the last backward pass settled had validation in them.
  bool settled_eval() const { return settled_eval_; }

 private:
  enum class Kind : uint8_t { kSettled, kData, kGradForward, kNoGradForward };

  struct Span {
    Kind kind = Kind::kSettled;
    pb::Phase phase = pb::PHASE_OTHER;
    uint64_t duration_ns = 0;
    bool grew_graph = false;
    bool ends_batch = false;
    bool starts_loader = false;
    bool gpu_drained = false;
    absl::InlinedVector<std::pair<uint32_t, uint64_t>, 2> counts;
  };

  Span Classify(const pb::Boundary& end) const;
  void CountGradientSyncs(const pb::Boundary& boundary);
  void CloseSpan(uint64_t time_ns, const pb::Boundary& end);
  void Settle(bool backward_follows);
  void SettleTrainingForward(size_t begin, bool has_batch);
  void SettleEarlierForward(size_t end);
  void SettleData();

  uint64_t last_ns_;
  uint32_t flags_ = 0;  // of the last boundary
  pb::Boundary::Event last_event_ = pb::Boundary::EVENT_NONE;
  uint32_t activities_ = 0;
  bool update_due_ = false;
  bool past_set_up_ = false;
  bool built_graph_ = false;
  bool forward_since_backward_ = false;
  bool forward_is_unmarked_ = false;
  bool settled_eval_ = false;
  bool synced_since_update_ = false;
  // What happens in every pass is part of training; what happens now and then is validation.
  bool had_no_grad_prefix_ = true;
  bool had_no_grad_suffix_ = false;
  bool has_no_grad_suffix_ = false;
  std::vector<Span> spans_;
  StepTotals totals_;
};

}  // namespace stallwatch
