#include "collector/live/gpu/mark_policy.h"

#include "proto/clock.h"

namespace stallwatch {
namespace {

// At the full rate, a step of this length can have a mark at each of its boundaries.
constexpr uint64_t kFullyMarkedStepNs = 30 * kMillisecond;
constexpr double kMaxBusyShareWhenIdle = 0.1;
// A run of a few seconds needs all its marks for a verdict.
constexpr uint64_t kIdleUntilFewerMarksNs = 5 * kSecond;
// A single step that logs, saves or is preempted is no change of pace.
constexpr int kStepsThatChangePace = 3;

}  // namespace

MarkRate MarkPolicy::RateAfter(uint64_t time_ns, const pb::GpuStep& marked_step) {
  if (marked_step.span_ns() < kFullyMarkedStepNs &&
      marked_step.busy_ns() < kMaxBusyShareWhenIdle * marked_step.span_ns()) {
    other_steps_in_a_row_ = 0;
    if (idle_since_ns_ == 0) idle_since_ns_ = time_ns;
  } else if (idle_since_ns_ != 0 && ++other_steps_in_a_row_ == kStepsThatChangePace) {
    idle_since_ns_ = 0;
  }
  const bool has_long_idled = idle_since_ns_ != 0 && time_ns >= idle_since_ns_ + kIdleUntilFewerMarksNs;
  return has_long_idled ? MarkRate::kQuarter : MarkRate::kFull;
}

}  // namespace stallwatch
