// Estimates what the GPU did in the steps between two runs of GPU marks.
//
// Slow steps all have marks, and quick ones have them in runs. A plain mean of the marked steps would
// therefore give too much weight to the slow part of a job whose pace changes. So the steps of a gap are
// taken to be like those of the run before it. If the pace has changed, as many as the gap's time needs are
// taken to be like the step after it.
#pragma once

#include <cstdint>

#include "collector/timeline/step_aggregate.h"

namespace stallwatch {

class UnmarkedSteps {
 public:
  struct Gap {
    MarkedTimes like_earlier;
    MarkedTimes like_later;
  };

  // Call this for each steady step that has marks, in order. Returns the steps before it that had none.
  Gap Before(const pb::GpuStep& step);

 private:
  MarkedTimes run_;  // The older steps of a long run count for less.
};

}  // namespace stallwatch
