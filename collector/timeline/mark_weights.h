// Says for how many steps each step with GPU marks stands.
//
// Slow steps all have marks, and quick ones have them in runs. A plain mean of the marked steps would
// therefore give too much weight to the slow part of a job whose pace changes. So the steps between two runs
// are shared among the first steps of the second.
#pragma once

#include <cstdint>

#include "proto/records.pb.h"

namespace stallwatch {

class MarkWeights {
 public:
  // Call this for each steady step that has marks, in order. Returns at least 1.
  uint64_t Next(const pb::GpuStep& step);

 private:
  // These are the unmarked steps that no marked one stands for yet, and their time.
  uint64_t owed_steps_ = 0;
  uint64_t owed_ns_ = 0;
  uint64_t sharers_ = 0;  // So many further steps are expected in this run.
  uint64_t steps_in_run_ = 0;
};

}  // namespace stallwatch
