// Remembers where the job made what it trains: the optimizer of its last update or, if it updates its weights
// by hand, its last layer. collector/timeline/idle.h says what that tells.
#pragma once

#include <cstdint>
#include <deque>

#include "proto/records.pb.h"

namespace stallwatch {

class SetupWatch {
 public:
  void AddConstruction(const pb::Construction& construction);
  void AddBoundary(const pb::Boundary& boundary);

  // 0 if this process did not make it, as when it was forked with its model.
  uint64_t setup_stack() const { return setup_stack_; }

 private:
  std::deque<pb::Construction>
      optimizers_;             // the newest first, since a new one may have an old one's address
  uint64_t latest_stack_ = 0;  // stands in where no optimizer is seen to update
  uint64_t setup_stack_ = 0;
  bool has_used_optimizer_ = false;  // since the last layer was made
};

}  // namespace stallwatch
