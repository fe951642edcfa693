#include "collector/timeline/step_time.h"

#include <algorithm>
#include <cmath>

namespace stallwatch {
namespace {

// Over fewer steps or less time than these, one hiccup of the machine would decide the result.
constexpr uint64_t kMinStepsToJudge = 5;

}  // namespace

const StepAggregate& TypicalSteps(const Rank& rank) {
  return rank.history.steady().steps > 0 ? rank.history.steady() : rank.history.whole();
}

bool IsLongEnough(const StepAggregate& aggregate) {
  return aggregate.steps >= kMinStepsToJudge && aggregate.PacedNs() >= kMinTimeToJudge;
}

uint64_t OwnNs(const StepAggregate& aggregate, pb::Phase phase) {
  uint64_t waits_ns = 0;
  for (const pb::WaitKind kind :
       {pb::WAIT_GC, pb::WAIT_GPU, pb::WAIT_GPU_MEMORY, pb::WAIT_NCCL, pb::WAIT_COLLECTIVE}) {
    waits_ns += aggregate.Count(kind, phase);
  }
  return SaturatingSub(aggregate.phase_ns[phase], waits_ns);
}

uint64_t PeerWaitNs(const Rank& rank, const StepAggregate& aggregate) {
  return aggregate.Count(pb::WAIT_COLLECTIVE) + aggregate.Count(pb::WAIT_NCCL) +
         (rank.groups.empty() ? 0 : aggregate.Count(pb::WAIT_GPU));
}

uint64_t OutlierNs(const StepAggregate& aggregate, uint64_t total_ns, const Peaks& peaks) {
  const int count = aggregate.steps >= 2 * kMinStepsToJudge ? 2 : 1;
  const double usual_ns =
      Share(SaturatingSub(total_ns, peaks.Sum(count)), SaturatingSub(aggregate.steps, count));
  return SaturatingSub(peaks.Sum(count), ClampToU64(usual_ns * count));
}

uint64_t OutlierNs(const StepAggregate& aggregate, pb::Phase phase) {
  return OutlierNs(aggregate, aggregate.phase_ns[phase], aggregate.phase_peaks[phase]);
}

uint32_t PassesToProfile(double passes_in_step) {
  // A GAN has a few passes that differ. Many more are accumulation, whose passes are alike.
  constexpr double kMaxPasses = 4;
  return static_cast<uint32_t>(std::clamp(std::round(passes_in_step), 1.0, kMaxPasses));
}

uint32_t PassesToProfile(const StepAggregate& steps) {
  return PassesToProfile(steps.PerStep(steps.backward_passes));
}

uint32_t PassesToProfileForWork(double passes_in_step) {
  constexpr double kMaxPasses = 32;
  constexpr int kMaxSteps = 8;
  constexpr double kSlack = 0.1;
  // A mean just above a whole number comes from a rare further pass, or from the steps that were averaged.
  for (int steps = 1; steps <= kMaxSteps && steps * passes_in_step <= kMaxPasses; ++steps) {
    const double passes = steps * std::max(1.0, passes_in_step);
    if (std::abs(passes - std::round(passes)) <= kSlack) return std::lround(passes);
  }
  return std::lround(std::clamp(passes_in_step, 1.0, kMaxPasses));
}

uint64_t HostValidationNs(const Rank& rank) {
  return rank.history.steady().phase_ns[pb::PHASE_EVAL] + rank.history.unsteady().phase_ns[pb::PHASE_EVAL];
}

uint64_t ValidationNs(const Rank& rank) {
  return SaturatingSub(HostValidationNs(rank), rank.history.steady().UnpaidNs());
}

std::optional<double> StepsInEpoch(const Rank& rank, const StepAggregate& aggregate) {
  if (!rank.loader || rank.loader->batches() == 0 || aggregate.batches == 0) return std::nullopt;
  // A step may take several batches, and a loader's last call gives none.
  const double batches_a_step = std::max<uint64_t>(ClampToU64(aggregate.PerStep(aggregate.batches)), 1);
  return rank.loader->batches() / batches_a_step;
}

std::optional<double> EpochSeconds(const Rank& rank, const StepAggregate& aggregate, double speedup) {
  const std::optional<double> steps = StepsInEpoch(rank, aggregate);
  if (!steps) return std::nullopt;
  const double validation_s = Seconds(rank.history.whole().PerStep(ValidationNs(rank)));
  return (aggregate.StepSeconds() / speedup + validation_s) * *steps;
}

}  // namespace stallwatch
