// Counts the steps of threads that train or infer beside the stepping one, and follows that role from thread
// to thread. shim/events/training_threads.h says how the role moves.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "collector/steps/step_assembler.h"

namespace stallwatch {

class TrainingThreads {
 public:
  // `timed` assembles the steps of whichever thread is the stepping one.
  explicit TrainingThreads(StepAssembler& timed) : timed_(timed) {}

  void AddTimed(uint64_t time_ns, const pb::Boundary& boundary);
  void AddUntimed(uint64_t time_ns, const pb::Boundary& boundary);
  void Finish(uint64_t time_ns, bool clean);

  struct Untimed {
    uint64_t steps = 0;
    uint64_t ns = 0;  // in which any of those threads was at work
  };
  // Calls of a model count as steps only until the process trains.
  Untimed untimed() const { return timed_.trains() ? training_ : inference_; }
  // Returns the time of the last boundary of any thread.
  uint64_t last_boundary_ns() const { return std::max(timed_.last_boundary_ns(), last_untimed_ns_); }

 private:
  struct Thread {
    std::optional<uint64_t> leading_optimizer;
    // This counts the thread's steps while it is not the stepping one.
    std::unique_ptr<StepAssembler> untimed;
    uint64_t last_ns = 0;
    bool goes_backward = false;
  };

  Thread& Find(uint32_t number, uint64_t time_ns);
  void TakeOver(uint32_t number, uint64_t time_ns);

  StepAssembler& timed_;
  absl::btree_map<uint32_t, Thread> threads_;
  uint32_t timed_thread_ = 0;
  Untimed training_;
  Untimed inference_;
  uint64_t last_untimed_ns_ = 0;
};

}  // namespace stallwatch
