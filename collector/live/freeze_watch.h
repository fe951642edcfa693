// Notices that the job and its collector were frozen together, as by `docker pause` or a scheduler's
// suspension.
//
// Such time is not the job's own, and must make no slow step and no hang. But a gap in the collector's loop
// does not show that the job stood still as well. So a rank counts as frozen only if its stepping thread used
// next to no CPU time in the gap, and a step only if it spans the gap.
#pragma once

#include <cstdint>
#include <utility>

#include "proto/records.pb.h"

namespace stallwatch {

struct Gap {
  uint64_t begin_ns = 0;
  uint64_t end_ns = 0;
  uint64_t lost_ns =
      0;  // the part in which the collector neither ran, nor waited for a core, nor meant to sleep
};

class GapMeter {
 public:
  // Since the last call, in which the loop meant to sleep for `slept_ns`. Its `lost_ns` is 0 unless it is
  // long.
  Gap Take(uint64_t slept_ns);

 private:
  uint64_t last_ns_ = 0;
  uint64_t busy_ns_ = 0;
};

// One for each process.
class FreezeWatch {
 public:
  // At every tick, with the CPU time that the stepping thread has used so far.
  void AddGap(const Gap& gap, uint64_t thread_cpu_ns);
  // Sets `frozen` if the record is a step that spans the last freeze.
  void Mark(pb::Record& record) const;
  uint64_t TakeFrozenNs() { return std::exchange(frozen_ns_, 0); }

 private:
  Gap last_freeze_;
  uint64_t thread_cpu_ns_ = 0;
  uint64_t frozen_ns_ = 0;
};

}  // namespace stallwatch
