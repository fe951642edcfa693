// Decides, from one process's marked steps, how often it places GPU marks.
//
// Marks take the host's time. A busy GPU hides that cost, and needs the marks to be timed. Beside an idle GPU
// they slow the job and only repeat the host's times, so a job of quick steps gets fewer for as long as that
// lasts. Slow steps keep theirs, since they need few.
#pragma once

#include <cstdint>

#include "proto/records.pb.h"
#include "proto/shared_gpu.h"

namespace stallwatch {

class MarkPolicy {
 public:
  MarkRate RateAfter(uint64_t time_ns, const pb::GpuStep& marked_step);

 private:
  // These are sums over the marked steps since the GPU began to idle, in which older steps count for less.
  struct IdleStretch {
    uint64_t since_ns = 0;
    uint64_t halved_ns = 0;
    double steps = 0;
    double span_ns = 0;
    double busy_ns = 0;
  };

  IdleStretch stretch_;
};

}  // namespace stallwatch
