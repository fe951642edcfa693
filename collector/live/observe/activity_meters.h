// Measure, from one pulse to the next, whether anything is happening.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>

namespace stallwatch {

// CPU time and I/O of a changing set of processes.
class UsageMeter {
 public:
  struct Usage {
    uint64_t cpu_ns = 0;
    uint64_t reaped_children_cpu_ns = 0;
    uint64_t io_bytes = 0;
  };

  // Counts a process from the second call that names it.
  Usage Take(std::span<const int> pids);

 private:
  absl::flat_hash_map<int, Usage> totals_;
};

// Tells a thread that moves through code from one that stays put. A loop that polls and sleeps stays put,
// though a sample catches it elsewhere now and then.
class StackMeter {
 public:
  void Add(uint64_t stack) { ++samples_[stack]; }
  bool TakeChanged();
  uint64_t usual_stack() const { return usual_stack_; }

 private:
  absl::flat_hash_map<uint64_t, int> samples_;
  uint64_t usual_stack_ = 0;
};

}  // namespace stallwatch
