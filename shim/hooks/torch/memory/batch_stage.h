// Follows the stepping thread's boundaries, to say where a new block comes from and when blocks grow old.
//
// A block is fresh for as long as the job works on the batch for which it was made. That work ends with the
// update or, where gradients are accumulated, as the next batch begins. Without a backward pass it ends at
// the next batch too, unless a graph has been built, since a backward pass may yet need all that it holds.
//
// Only the stepping thread adds boundaries, and any thread may read the stage.
#pragma once

#include <atomic>
#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

class BatchStage {
 public:
  using Origin = wire::MemoryOrigin;

  // Blocks grow old with each of the last two.
  enum Change {
    kNoChange,
    kEndsBatch,
    kEndsAftermath,  // A loader begins after an update, so what came between was for the batch before.
  };

  Change AddBoundary(wire::Event event, uint32_t flags) {
    using enum wire::Event;
    const bool calls_model = event == kForward || event == kForwardNoGrad || event == kCompiledBegin;
    const bool repeats_call = calls_model && (flags & wire::kSameModule) != 0;
    builds_graph_ |= (flags & wire::kGraphGrew) != 0;
    bool ends_batch = event == kOptimizerEnd;
    // An optimizer may run compiled code between the backward pass and the end of its update.
    const bool is_in_update = event == kCompiledBegin && (flags & wire::kInOptimizer) != 0;
    if ((calls_model && !is_in_update) || event == kDataBegin) {
      const bool is_next_batch = has_called_ && (repeats_call || event == kDataBegin);
      ends_batch = went_backward_ || (is_next_batch && !builds_graph_);
    }
    // Gradients that are handed back with a graph are part of the loss.
    constexpr uint32_t kPartOfLoss = wire::kCreatesGraph | wire::kReturnsGradients;
    const bool ends_pass = event == kBackwardEnd && (flags & kPartOfLoss) != kPartOfLoss;
    // A job that calls no module shows nothing but its backward passes.
    if (ends_pass && went_backward_) ends_batch = true;
    if (ends_batch) has_called_ = went_backward_ = false;
    if (ends_batch || ends_pass) calls_.store(0, kRelaxed);
    if (calls_model) {
      if (!has_called_ || repeats_call) calls_.store(calls() + 1, kRelaxed);
      has_called_ = true;
      builds_graph_ = false;
    }
    went_backward_ |= ends_pass;
    if (event == kOptimizerEnd) has_updated_.store(true, kRelaxed);
    origin_.store(OriginAfter(event, flags), kRelaxed);
    const bool ends_aftermath = follows_update_ && event == kDataBegin;
    follows_update_ = event == kOptimizerEnd || (follows_update_ && !calls_model && !ends_aftermath);
    if (ends_batch) return kEndsBatch;
    return ends_aftermath ? kEndsAftermath : kNoChange;
  }

  // The job trained before its boundaries were followed.
  void SkipSetUp() { origin_.store(Origin::kBetween, kRelaxed); }

  Origin origin() const { return origin_.load(kRelaxed); }
  // Returns how often the model has been called for the graph that is being built.
  uint32_t calls() const { return calls_.load(kRelaxed); }
  bool has_updated() const { return has_updated_.load(kRelaxed); }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

  Origin OriginAfter(wire::Event event, uint32_t flags) {
    using enum wire::Event;
    const bool is_in_update = (flags & wire::kInOptimizer) != 0;
    is_set_up_ |= origin() == Origin::kBetween || (event != kDataBegin && event != kDataEnd);
    if ((flags & wire::kInBackward) != 0) return Origin::kBackward;
    if (event == kForward) return (flags & wire::kEvalMode) != 0 ? Origin::kEvalWithGrad : Origin::kWithGrad;
    if (event == kForwardNoGrad) return Origin::kWithoutGrad;
    if ((flags & wire::kInData) != 0) return Origin::kLoader;
    if (is_in_update) return Origin::kUpdate;
    return is_set_up_ ? Origin::kBetween : Origin::kSetUp;
  }

  std::atomic<Origin> origin_{Origin::kSetUp};
  std::atomic<uint32_t> calls_{0};
  std::atomic<bool> has_updated_{false};
  bool is_set_up_ = false;
  bool follows_update_ = false;
  bool has_called_ = false;
  bool went_backward_ = false;
  bool builds_graph_ = false;  // since the model was last called
};

}  // namespace stallwatch::shim
