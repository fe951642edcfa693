// Keeps a costly measurement below a fixed share of one core, which the collector takes from the job.
//
// The cost of such a measurement is not known in advance, since it grows with the machine's sockets or the
// job's memory. Each run is therefore timed, and the next one is put off in proportion. The caller must
// expect some calls to measure nothing.
#pragma once

#include <cstdint>

#include "collector/live/observe/resources.h"
#include "proto/clock.h"

namespace stallwatch {

class CpuBudget {
 public:
  // The measurement gets one part in `parts` of the time.
  explicit CpuBudget(uint64_t parts) : parts_(parts) {}

  template <typename Measure>
  void RunIfDue(Measure measure) {
    const uint64_t begin_ns = NowNs();
    if (begin_ns < next_ns_) return;
    const uint64_t cpu_before_ns = OwnCpuNs();
    measure();
    next_ns_ = begin_ns + parts_ * (OwnCpuNs() - cpu_before_ns);
  }

 private:
  uint64_t parts_;
  uint64_t next_ns_ = 0;
};

}  // namespace stallwatch
