// Gathers the costly evidence that detectors need, when they need it.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/live/job.h"
#include "collector/live/profile_schedule.h"
#include "collector/timeline/timeline.h"

namespace stallwatch {

// Takes a snapshot of each rank of which a finding asks for one.
void TakeWantedSnapshots(const Job& job, const Timeline& timeline, const RecordSink& sink);

// Tells each rank whether a finding asks for the lines of its small tensors.
void AskForSmallBlocks(const Job& job, const Timeline& timeline);

void SnapshotAllRanks(const Job& job, const RecordSink& sink);

// Asks all ranks at once for a profile, so that watching makes no straggler.
class ProfileRequests {
 public:
  void Consider(const Job& job, const Timeline& timeline);

 private:
  std::optional<uint32_t> attempt_;
  ProfileSchedule of_steps_;
  ProfileSchedule of_calls_;
};

}  // namespace stallwatch
