// Holds NVML's readings of utilisation until the record of the step in which they were taken.
//
// Only that record says whether the step held a validation. It may come long after the reading, and so may
// the records of earlier steps.
#pragma once

#include <cstdint>
#include <deque>

#include "collector/timeline/step_aggregate.h"

namespace stallwatch {

// A reading covers up to this much of the time before it.
inline constexpr uint64_t kLongestReadingNs = kSecond;

class WaitingReadings {
 public:
  void Add(uint64_t time_ns, uint32_t percent);
  // Returns the readings up to the step's end.
  Usage TakeFor(uint64_t end_ns, const pb::Step& step);

 private:
  struct Waiting {
    uint64_t time_ns;
    GpuReadings readings;
  };

  std::deque<Waiting> waiting_;
  uint64_t validated_ns_ = 0;  // The last step with a validation ended at this time.
};

}  // namespace stallwatch
