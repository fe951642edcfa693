// Keeps a measurement that may be costly below a share of one core, by resting after it in proportion to what
// it took.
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
