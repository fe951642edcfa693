#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "collector/base/phases.h"

namespace stallwatch {

// A stretch of time on its way to becoming a step, or part of one.
struct StepTotals {
  static constexpr size_t kMaxSpans = 512;

  void AddSpan(const PhaseSpan& span);
  void Add(const StepTotals& later);
  // For passes that turn out to have been validation, though they went backward.
  void CountAsValidation();
  pb::Step ToStep() const;

  uint64_t end_ns = 0;
  PhaseTimes phase_ns{};
  absl::btree_map<std::pair<pb::Phase, uint32_t>, uint64_t> counts;
  uint32_t batches = 0;
  uint32_t forward_passes = 0;
  uint32_t backward_passes = 0;
  uint64_t recompute_ns = 0;
  uint64_t graph_backward_ns = 0;
  uint64_t loader_start_ns = 0;
  uint64_t drained_data_ns = 0;
  uint32_t repeated_gradient_syncs = 0;
  bool skipped_update = false;
  std::vector<PhaseSpan> spans;  // no longer whole once there are more than kMaxSpans
};

}  // namespace stallwatch
