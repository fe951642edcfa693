// Makes the lines that tell how fast a job goes while it runs.
//
// The pace is given once if steps are so long that the job may look hung. The split of a step into phases is
// given every few steps if STALLWATCH_STEPS asks for it. Both are about the first rank alone, or a job would
// print them once for each rank.
#pragma once

#include <cstdint>
#include <string>

#include "collector/timeline/timeline.h"

namespace stallwatch {

class Progress {
 public:
  // With `split_every_steps` 0, the split is never given.
  explicit Progress(uint64_t split_every_steps) : split_every_steps_(split_every_steps) {}

  // Takes a Step or a GpuStep that the timeline has had. Returns whole lines, or "" if there is nothing to
  // say.
  std::string AddStep(const Timeline& timeline, const pb::Record& record);

 private:
  std::string AddToSplit(const Timeline& timeline, const Rank& rank, const pb::Step& step);

  uint64_t split_every_steps_;
  PhaseTimes split_{};
  uint64_t steps_in_split_ = 0;
  bool gave_pace_ = false;
};

}  // namespace stallwatch
