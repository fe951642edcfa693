// Notices that the job and its collector were frozen together, as by `docker pause` or a scheduler's
// suspension.
//
// Such time is not the job's own, and must make no slow step and no hang. But a gap in the collector's loop
// does not show that the job stood still as well. So a process counts as frozen only if its stepping thread
// used next to no CPU time in the gap.
#pragma once

#include <cstdint>

namespace stallwatch {

// The time from one tick of the collector's loop to the next.
struct Gap {
  uint64_t begin_ns = 0;
  uint64_t end_ns = 0;
  // The part in which the collector neither ran, nor waited for a core, nor meant to sleep. It is 0 unless it
  // is long enough to matter.
  uint64_t lost_ns = 0;
};

class GapMeter {
 public:
  // Returns the gap since the last call, in which the loop meant to sleep for `slept_ns`.
  Gap Take(uint64_t slept_ns);

 private:
  uint64_t last_ns_ = 0;
  uint64_t busy_ns_ = 0;
};

// Adds up the time for which one process was frozen.
class FreezeWatch {
 public:
  // Call this at every tick, with the CPU time that the stepping thread has used so far. Returns whether the
  // process was frozen in the gap.
  bool AddGap(const Gap& gap, uint64_t thread_cpu_ns);
  // Returns for how long the process has been frozen since the last call.
  uint64_t TakeFrozenNs();

 private:
  uint64_t thread_cpu_ns_ = 0;
  uint64_t frozen_ns_ = 0;
};

}  // namespace stallwatch
