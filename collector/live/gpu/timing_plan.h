// Makes the ranks of a host take kernel times on the same steps: all of them, or none.
//
// Windows begin at round step numbers, so that hosts, which do not ask each other, choose alike too.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>

namespace stallwatch {

class TimingPlan {
 public:
  // Notes that a rank has done `steps`, and proposes to be timed at a multiple of `period_steps`, which is a
  // power of two, or 0 for never. Returns whether its window begins now.
  bool AddStep(uint32_t process, uint64_t steps, uint64_t period_steps);
  void Remove(uint32_t process) { ranks_.erase(process); }

 private:
  struct Member {
    uint64_t steps = 0;
    uint64_t period_steps = 0;
    uint64_t due_step = 0;  // This is 0 while no window is agreed.
  };

  bool AllAgreeOn(uint64_t step) const;

  absl::btree_map<uint32_t, Member> ranks_;
};

}  // namespace stallwatch
