#include "collector/render/throughput.h"

#include <algorithm>
#include <cmath>

#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// The mean work of a step is itself known only to about this share.
constexpr double kMinChangeOfWork = 0.02;
// Some operations, such as those of an update, do not grow with the batch.
constexpr double kSlackBetweenMeasures = 0.1;

double RanksOf(const RunData& run) { return std::max<uint32_t>(run.focus()->info.world_size(), 1); }

}  // namespace

std::optional<StepWork> WorkOfFocus(const RunData& run) {
  return MeanStepWork(*run.focus(), TypicalSteps(*run.focus()));
}

StepWork WorkOfMeanRank(const RunData& run) {
  StepWork mean = WorkOfFocus(run).value_or(StepWork());
  double ranks = 0;
  double samples = 0;
  double flops = 0;
  for (const Rank* rank : run.ranks()) {
    if (rank->info.attempt() != run.focus()->info.attempt()) continue;
    const std::optional<StepWork> work = MeanStepWork(*rank, TypicalSteps(*rank));
    if (!work) continue;
    ++ranks;
    samples += work->samples;
    flops += work->flops;
    mean.samples_vary |= work->samples_vary;
    mean.varies |= work->varies;
    mean.is_lower_bound |= work->is_lower_bound;
  }
  mean.samples = Share(samples, ranks);
  mean.flops = Share(flops, ranks);
  return mean;
}

Throughput CompareThroughput(const RunData& before, const RunData& after, const StepChanges& changes) {
  const StepWork a = WorkOfMeanRank(before);
  const StepWork b = WorkOfMeanRank(after);
  const bool has_samples = a.samples > 0 && b.samples > 0 && !a.samples_vary && !b.samples_vary;
  const auto is_exact = [](const StepWork& work) { return work.flops > 0 && !work.varies; };
  const bool has_operations =
      is_exact(a) && is_exact(b) && (has_samples || (!a.is_lower_bound && !b.is_lower_bound));
  const double by_samples = Share(b.samples, a.samples);
  const double by_operations = Share(b.flops, a.flops);
  Throughput throughput{Throughput::kSteps, 1, changes.total};
  double factor = RanksOf(after) / RanksOf(before);
  // A sample of B may be another thing than one of A, such as a longer row. Where the two measures disagree,
  // the one that claims the smaller change of work counts.
  const bool operations_claim_less =
      has_operations && has_samples &&
      std::abs(std::log(by_operations)) + kSlackBetweenMeasures < std::abs(std::log(by_samples));
  if (has_samples && !operations_claim_less) {
    throughput.unit = Throughput::kSamples;
    factor *= by_samples;
  } else if (has_operations) {
    throughput.unit = Throughput::kOperations;
    factor *= by_operations;
  }
  if (throughput.unit == Throughput::kSteps || std::abs(factor - 1) < kMinChangeOfWork) return throughput;
  const Change& step = changes.total;
  throughput.work_factor = factor;
  throughput.time = Change(step.a, {step.b.mean_s / factor, step.b.margin_s / factor}, step.a.mean_s);
  return throughput;
}

}  // namespace stallwatch
