#include "collector/timeline/mark_weights.h"

#include <algorithm>
#include <utility>

#include "collector/base/phases.h"

namespace stallwatch {
namespace {

// A run of quick steps is about this long at most. A longer one is of slow steps, and says nothing of the
// next.
constexpr uint64_t kMaxSharers = 64;
// The steps of one pace differ in length by less than this factor.
constexpr uint64_t kMaxFactorOfLikeSteps = 2;

}  // namespace

uint64_t MarkWeights::Next(const pb::GpuStep& step) {
  if (step.paced_steps() > 1) {
    owed_steps_ += step.paced_steps() - 1;
    owed_ns_ += SaturatingSub(step.paced_ns(), step.span_ns());
    sharers_ = std::clamp<uint64_t>(std::exchange(steps_in_run_, 0), 1, kMaxSharers);
  }
  ++steps_in_run_;
  if (sharers_ == 0) return 1;
  const uint64_t steps = owed_steps_ / sharers_;
  const uint64_t ns = owed_ns_ / sharers_;
  owed_steps_ -= steps;
  owed_ns_ -= ns;
  --sharers_;
  // Where the pace has slowed, a long step must not stand for the many quick ones before it.
  return 1 + std::min(steps, ClampToU64(kMaxFactorOfLikeSteps * Share(ns, step.span_ns())));
}

}  // namespace stallwatch
