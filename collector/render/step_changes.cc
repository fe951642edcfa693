#include "collector/render/step_changes.h"

#include <algorithm>

#include "collector/timeline/gpu_load.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Neighbouring steps are correlated, so the noise is measured between this many batches of consecutive steps,
// and not between single steps.
constexpr size_t kBatches = 10;
// These are the values of Student's t for a two-sided 99% interval, by degrees of freedom from 1.
constexpr double kStudent[] = {63.7, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25};
// Validations may differ in length by design, as a brief check before training and a full pass do. So their
// spread gives a margin of at most this share of their time, which is also the margin of a single one.
constexpr double kMaxValidationMargin = 0.25;

// Estimates the mean time of one phase in a step or, without a phase, of the whole step.
Estimate Measure(const RunData& run, std::optional<pb::Phase> phase = {}) {
  const StepAggregate& steps = TypicalSteps(*run.focus());
  Estimate estimate{
      Seconds(steps.PerStep(phase ? PacedPhases(*run.focus(), steps)[*phase] : steps.PacedNs()))};
  const std::vector<StepSeries::Bucket>& buckets = run.PacedSeries(*run.focus()).buckets();
  std::vector<StepSeries::Bucket> batches(kBatches);
  for (size_t index = 0; index < buckets.size(); ++index)
    batches[index * kBatches / buckets.size()].Add(buckets[index]);
  std::erase_if(batches, [](const StepSeries::Bucket& batch) { return batch.steady_steps == 0; });
  if (batches.size() < 2) return estimate;
  // A GPU's phases are not those of a host's series, so the spread is taken about the series' own mean.
  StepSeries::Bucket all;
  for (const StepSeries::Bucket& batch : batches) all.Add(batch);
  const auto mean_s = [&](const StepSeries::Bucket& batch) {
    return Seconds(Share(phase ? batch.steady_ns[*phase] : Total(batch.steady_ns), batch.steady_steps));
  };
  double squares = 0;
  for (const StepSeries::Bucket& batch : batches) squares += std::pow(mean_s(batch) - mean_s(all), 2);
  estimate.margin_s =
      kStudent[batches.size() - 2] * std::sqrt(squares / (batches.size() - 1) / batches.size());
  return estimate;
}

// Estimates the time of validation for each step, over the whole run.
Estimate MeasureValidation(const RunData& run, bool runs_differ_in_length) {
  const StepAggregate& whole = run.focus()->history.whole();
  const auto& [count, sum_s, sum_of_squares] = run.ExtrasOf(*run.focus()).series.validations();
  double margin_s = kMaxValidationMargin * sum_s;
  if (count > 1) {
    const double variance = std::max(0.0, sum_of_squares - sum_s * sum_s / count) / (count - 1);
    const double student = kStudent[std::min<size_t>(count - 1, std::size(kStudent)) - 1];
    margin_s = std::min(margin_s, student * std::sqrt(variance * count));
  }
  // Where a run happens to end decides whether it has one validation more or less.
  if (runs_differ_in_length) margin_s += Share(sum_s, count);
  const uint64_t own_ns =
      SaturatingSub(whole.phase_ns[pb::PHASE_EVAL], run.focus()->history.steady().UnpaidNs());
  return {whole.PerStep(Seconds(own_ns)), whole.PerStep(margin_s)};
}

}  // namespace

Change::Change(Estimate before, Estimate after, double step_s)
    : a(before),
      b(after),
      noise_s(std::max(std::hypot(a.margin_s, b.margin_s), kNoiseBetweenRuns * step_s)) {}

Change::Change(const RunData& before, const RunData& after, std::optional<pb::Phase> phase)
    : Change(Measure(before, phase), Measure(after, phase), Measure(before).mean_s) {}

StepChanges CompareSteps(const RunData& before, const RunData& after) {
  const bool differ_in_length = before.focus()->history.whole().steps != after.focus()->history.whole().steps;
  const Change training(before, after);
  const Estimate a = MeasureValidation(before, differ_in_length);
  const Estimate b = MeasureValidation(after, differ_in_length);
  const auto sum = [](const Estimate& one, const Estimate& other) {
    return Estimate{one.mean_s + other.mean_s, std::hypot(one.margin_s, other.margin_s)};
  };
  const double step_s = training.a.mean_s + a.mean_s;
  return {training, {a, b, step_s}, {sum(training.a, a), sum(training.b, b), step_s}};
}

}  // namespace stallwatch
