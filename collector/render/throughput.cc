#include "collector/render/throughput.h"

#include <algorithm>
#include <cmath>

#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// The mean work of a step is itself known only to about this share.
constexpr double kMinChangeOfWork = 0.02;

double RanksOf(const RunData& run) { return std::max<uint32_t>(run.focus()->info.world_size(), 1); }

}  // namespace

std::optional<StepWork> WorkOfFocus(const RunData& run) {
  return MeanStepWork(*run.focus(), TypicalSteps(*run.focus()));
}

Throughput CompareThroughput(const RunData& before, const RunData& after, const StepChanges& changes) {
  const StepWork a = WorkOfFocus(before).value_or(StepWork());
  const StepWork b = WorkOfFocus(after).value_or(StepWork());
  const auto is_exact = [](const StepWork& work) {
    return work.flops > 0 && !work.is_lower_bound && !work.varies;
  };
  Throughput throughput{Throughput::kSteps, 1, changes.total};
  double factor = RanksOf(after) / RanksOf(before);
  if (a.samples > 0 && b.samples > 0) {
    throughput.unit = Throughput::kSamples;
    factor *= b.samples / a.samples;
  } else if (is_exact(a) && is_exact(b)) {
    throughput.unit = Throughput::kOperations;
    factor *= b.flops / a.flops;
  }
  if (throughput.unit == Throughput::kSteps || std::abs(factor - 1) < kMinChangeOfWork) return throughput;
  const Change& step = changes.total;
  throughput.work_factor = factor;
  throughput.time = Change(step.a, {step.b.mean_s / factor, step.b.margin_s / factor}, step.a.mean_s);
  return throughput;
}

}  // namespace stallwatch
