// Remembers where the job made what it trains, and at which lines it has since waited and then trained on.
// collector/timeline/job_loops.h says what that tells.
//
// What the job trains is known by the optimizer of its last update. Where no optimizer is seen to update, or
// the optimizer was copied or unpickled and so never constructed, the last construction before it has to do.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <deque>

#include "proto/records.pb.h"

namespace stallwatch {

class SetupWatch {
 public:
  void AddConstruction(const pb::Construction& construction);
  void AddBoundary(const pb::Boundary& boundary);
  void AddWait(uint64_t stack);

  // Returns the stack that made what the job trains, or 0 if the process was forked with its model.
  uint64_t setup_stack() const { return setup_stack_; }
  // Whether a wait at `stack` has come between two updates, with nothing made in between.
  bool HasResumedAt(uint64_t stack) const { return resumed_waits_.contains(stack); }

 private:
  void AddOptimizer(uint64_t optimizer, uint64_t stack);
  void NoteUpdate(uint64_t setup_stack);

  // The newest optimizer comes first, since it may have the address of an old one.
  std::deque<pb::Construction> optimizers_;
  uint64_t latest_stack_ = 0;
  uint64_t setup_stack_ = 0;
  bool has_used_optimizer_ = false;
  bool has_updated_since_construction_ = false;
  absl::flat_hash_set<uint64_t> waits_;  // The job has waited at these stacks since its last update.
  absl::flat_hash_set<uint64_t> resumed_waits_;
};

}  // namespace stallwatch
