// Works out what a thread is doing at each stack of a trace, as the stacks are defined.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

class StackActivities {
 public:
  // Takes a stack in its form for traces. A definition that does not have the next id is ignored.
  void Add(const pb::Stack& definition);

  // Returns the stack's Activity bits, or 0 if it is not defined.
  uint32_t Of(uint64_t id) const { return id < of_stacks_.size() ? of_stacks_[id] : 0; }

 private:
  std::vector<uint32_t> of_frames_;
  std::vector<uint32_t> of_stacks_ = {0};
};

}  // namespace stallwatch
