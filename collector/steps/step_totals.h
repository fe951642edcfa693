// Sums the time and the counts of settled spans, on their way to becoming a Step record or part of one.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "collector/base/phases.h"

namespace stallwatch {

// The members mean what the fields of pb.Step do.
struct StepTotals {
  static constexpr size_t kMaxSpans = 512;

  void AddSpan(const PhaseSpan& span);
  void Add(const StepTotals& later);
  // Relabels passes that turn out to have been validation, though they went backward.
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
  bool open_ended = false;
  bool calls_new_model = false;  // This is no field of pb.Step.
  std::vector<PhaseSpan> spans;  // With more than kMaxSpans, the list is incomplete and is not written.
};

}  // namespace stallwatch
