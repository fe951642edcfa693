// A run as the offline commands see it: the analysis, and what they show beyond it.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/status/status.h>

#include <map>
#include <string>
#include <vector>

#include "collector/diagnose/analysis.h"
#include "collector/import/input.h"
#include "collector/render/step_series.h"

namespace stallwatch {

struct Selection {
  StepRange steps;
  absl::btree_set<uint32_t> ranks;  // empty: all
  bool reanalyse = false;
};

struct RankExtras {
  StepSeries series;
  // A profiler's operators, or else the autograd nodes of the backward passes that were profiled.
  absl::btree_map<std::string, Weight> operators;
  uint64_t operator_profiles = 0;
};

class RunData {
 public:
  explicit RunData(const Selection& selection = {});

  // `also` sees each record after the timeline has.
  absl::Status Read(const Input& input, const ReadOptions& options = {},
                    const std::function<void(const pb::Record&)>& also = {});

  const Timeline& timeline() const { return analysis_.timeline(); }
  const Selection& selection() const { return selection_; }
  // The selected ones.
  const std::vector<const Rank*>& ranks() const { return ranks_; }
  const std::vector<Finding>& findings() const { return findings_; }
  // The rank whose details stand for the job: the first at fault, or else the first. Null if there is none.
  const Rank* focus() const { return focus_; }
  const RankExtras& ExtrasOf(const Rank& rank) const { return extras_.at(rank.process); }
  // What was not there to be read.
  const std::vector<std::string>& shortfalls() const { return shortfalls_; }

  // "3", or "3, restart 1".
  std::string RankLabel(const Rank& rank) const;

 private:
  void Add(const pb::Record& record);
  absl::Status Select();

  Selection selection_;
  Analysis analysis_;
  std::map<uint32_t, RankExtras> extras_;  // by process
  std::vector<const Rank*> ranks_;
  std::vector<Finding> findings_;
  const Rank* focus_ = nullptr;
  std::vector<std::string> shortfalls_;
};

// Its steady steps or, in a run too short to have any, all of it.
const StepAggregate& TypicalSteps(const Rank& rank);

}  // namespace stallwatch
