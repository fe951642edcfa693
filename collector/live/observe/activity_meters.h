// Two meters that tell, from one pulse to the next, whether a process is doing anything.
//
// A rank that ends no step may be stuck, or may be compiling, saving or preparing data. The difference shows
// in whether it uses CPU time, moves bytes, or moves through its code. Reading a meter resets it, so each
// must have only one reader.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>

namespace stallwatch {

// Measures the CPU time and the I/O of a changing set of processes.
class UsageMeter {
 public:
  struct Usage {
    uint64_t cpu_ns = 0;
    uint64_t reaped_children_cpu_ns = 0;
    uint64_t io_bytes = 0;
  };

  // Returns what the processes have used since the last call. A process that the last call did not name
  // counts as 0, so that its whole past does not appear as a burst.
  Usage Take(std::span<const int> pids);

 private:
  absl::flat_hash_map<int, Usage> totals_;
};

// Tells a thread that moves through code from one that stays put. A loop that polls and sleeps stays put,
// though a sample catches it elsewhere now and then.
class StackMeter {
 public:
  void Add(uint64_t stack) { ++samples_[stack]; }
  // Returns whether the thread has moved since the last call: its most frequent stack is another one, or has
  // too small a share of the samples.
  bool TakeChanged();
  // Returns the most frequent stack among the samples that TakeChanged last judged.
  uint64_t usual_stack() const { return usual_stack_; }

 private:
  absl::flat_hash_map<uint64_t, int> samples_;
  uint64_t usual_stack_ = 0;
};

}  // namespace stallwatch
