// Says what a rank's growing memory is made of, and finds the line that allocates it where that is tensors.
//
// Gauges from outside show that memory grows. It is tensors if those of earlier batches grow at about that
// rate in the shim's tables. Small tensors are seen by their count, and Python's objects by the count of its
// own allocator's blocks. What is none of these can only be said to be so.
#pragma once

#include <string>

#include "collector/diagnose/support/steady_growth.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

struct GrowthCause {
  std::string note;  // This is empty if nothing is known of the cause.
  std::string help;
  const pb::Frame* line = nullptr;
};

// `growth` is in MiB, of the rank's own memory on that device.

// Returns whether the steps give back what they take, as when each needs more only because sequences get
// longer.
bool TablesShowNoLeak(const RankView& view, MemoryDevice device, const Growth& growth);
GrowthCause CauseOfGrowth(const RankView& view, MemoryDevice device, const Growth& growth);
GrowthCause CauseOfGrowthInWorkers(const RankView& view, const Growth& growth);

// Returns whether small tensors pile up and memory grows, but no table has their line yet.
bool WantsLinesOfSmallTensors(const RankView& view);

// `line` has allocated them.
std::string HelpForKeptTensors(const RankView& view, MemoryDevice device, const pb::Frame* line = nullptr);

}  // namespace stallwatch
