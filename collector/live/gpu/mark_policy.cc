#include "collector/live/gpu/mark_policy.h"

#include "proto/clock.h"

namespace stallwatch {
namespace {

// A mark at each boundary costs a step of this length a quarter of a percent.
constexpr double kSlowStepNs = 60 * kMillisecond;
constexpr double kMaxBusyShareWhenIdle = 0.1;
// A run of a few seconds needs all its marks for a verdict.
constexpr uint64_t kIdleUntilFewerMarksNs = 3 * kSecond;
constexpr uint64_t kHalvingPeriodNs = 2 * kSecond;

}  // namespace

MarkRate MarkPolicy::RateAfter(uint64_t time_ns, const pb::GpuStep& marked_step) {
  if (stretch_.since_ns == 0) stretch_.since_ns = time_ns;
  if (time_ns >= stretch_.halved_ns + kHalvingPeriodNs) {
    stretch_.halved_ns = time_ns;
    for (double* sum : {&stretch_.steps, &stretch_.span_ns, &stretch_.busy_ns}) *sum /= 2;
  }
  stretch_.steps += 1;
  stretch_.span_ns += static_cast<double>(marked_step.span_ns());
  stretch_.busy_ns += static_cast<double>(marked_step.busy_ns());
  if (stretch_.busy_ns > kMaxBusyShareWhenIdle * stretch_.span_ns ||
      stretch_.span_ns > kSlowStepNs * stretch_.steps) {
    stretch_ = {};
    return MarkRate::kFull;
  }
  return time_ns >= stretch_.since_ns + kIdleUntilFewerMarksNs ? MarkRate::kLow : MarkRate::kFull;
}

}  // namespace stallwatch
