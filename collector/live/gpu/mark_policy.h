// Decides, from one process's marked steps, how often it places GPU marks.
//
// Marks take the host's time. A busy GPU hides that cost, and needs the marks to be timed. Beside an idle GPU
// they slow the job and only repeat the host's times, so a job of quick steps gets fewer for as long as that
// lasts. Slow steps keep theirs, since they can all be marked.
#pragma once

#include <cstdint>

#include "proto/records.pb.h"
#include "proto/shared_gpu.h"

namespace stallwatch {

class MarkPolicy {
 public:
  MarkRate RateAfter(uint64_t time_ns, const pb::GpuStep& marked_step);

 private:
  uint64_t idle_since_ns_ = 0;  // This is 0 unless steps are quick and leave the GPU idle.
  int other_steps_in_a_row_ = 0;
};

}  // namespace stallwatch
