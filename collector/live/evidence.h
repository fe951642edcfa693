// Gathers the costly evidence that detectors need, when they need it.
#pragma once

#include <cstdint>

#include "collector/live/job.h"
#include "collector/timeline/timeline.h"

namespace stallwatch {

// Takes a snapshot of each rank of which a finding asks for one.
void TakeWantedSnapshots(const Job& job, const Timeline& timeline, const RecordSink& sink);

void SnapshotAllRanks(const Job& job, const RecordSink& sink);

// Asks all ranks at once for a profile of backward, so that watching makes no straggler.
class NodeProfileRequests {
 public:
  void Consider(const Job& job, const Timeline& timeline);

 private:
  uint64_t rest_steps_ = 50;
  uint64_t next_step_ = 0;
  uint32_t attempt_ = 0;
};

}  // namespace stallwatch
