#include "collector/timeline/gpu_utilisation.h"

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "collector/timeline/allocator_churn.h"
#include "collector/timeline/gpu_time.h"

namespace stallwatch {
namespace {

// Kernel times no longer describe a GPU whose utilisation is this much lower.
constexpr double kMaxFallOfUtilisation = 0.15;
// Fewer readings than this say too little about training, since each may hold part of a validation.
constexpr uint64_t kMinReadingsOfTraining = 3;
// Readings that all cover some validation are still mostly of training, if validation is at most this share.
constexpr double kMaxShareOfSlightValidation = 0.2;
// Dispatching an operator takes well under this, so launches that are further apart have other work between.
constexpr uint64_t kLongestBetweenQuickLaunchesNs = 100 * kMicrosecond;
// Few of a model's kernels take longer than this.
constexpr uint64_t kLongestUsualKernelNs = 4 * kMillisecond;
// A GPU that ends a phase within this time of the host has kept up with it.
constexpr double kMaxLagOfIdleGpuNs = 500 * kMicrosecond;

bool FallsBehind(const GpuLoad& load, const StepAggregate& steps, pb::Phase phase) {
  return steps.PerStep(load.math_ns[phase]) > kMaxLagOfIdleGpuNs;
}

uint64_t OutsideValidation(const PhaseTimes& times) { return Total(times) - times[pb::PHASE_EVAL]; }

// Gives work that NVML has seen, and the marks have not, to the phases by their `launches`. `is_unsure` says
// of a phase whether that work may not be its own.
void AddUnseenWork(GpuLoad& load, uint64_t work_ns, PhaseTimes launches,
                   absl::FunctionRef<bool(pb::Phase)> is_unsure) {
  const uint64_t idle_before_ns = Total(load.idle_ns);
  // A phase that has no idle time left passes its part on to the others in the next round.
  for (int round = 0; round < 3; ++round) {
    for (const pb::Phase phase : kPhases) {
      if (load.idle_ns[phase] == 0) launches[phase] = 0;
    }
    const uint64_t left_ns = SaturatingSub(work_ns, idle_before_ns - Total(load.idle_ns));
    const PhaseTimes parts_ns = Scaled(launches, Share(left_ns, Total(launches)));
    for (const pb::Phase phase : kPhases)
      MoveTime(parts_ns[phase], load.idle_ns[phase],
               (is_unsure(phase) ? load.unsure_ns : load.math_ns)[phase]);
  }
}

// The shim places marks at a limited rate, so a validation of many quick batches may have none. NVML's
// readings cover that time all the same, so it is added here, as idle unless the host waited for the GPU.
void AddUnmarkedValidation(GpuLoad& load, const StepAggregate& steps) {
  const uint64_t unmarked_ns = SaturatingSub(SaturatingSub(steps.phase_ns[pb::PHASE_EVAL], steps.UnpaidNs()),
                                             load.ByPhase()[pb::PHASE_EVAL]);
  const uint64_t awaited_ns =
      std::min(unmarked_ns, SaturatingSub(WaitsForGpu(steps)[pb::PHASE_EVAL], load.math_ns[pb::PHASE_EVAL]));
  load.math_ns[pb::PHASE_EVAL] += awaited_ns;
  load.idle_ns[pb::PHASE_EVAL] += unmarked_ns - awaited_ns;
}

// Validation may have many launches and little work. So training first gets its own busy share, if that is
// known.
void SpreadUtilisation(GpuLoad& load, const StepAggregate& steps, double utilisation,
                       std::optional<double> in_training, bool has_unknown_part) {
  const GpuLoad of_marks = load;
  // If an unknown part of the work is the driver's, a phase in which the GPU kept up with the host may have
  // had none.
  const auto is_unsure = [&](pb::Phase phase) {
    return has_unknown_part && !FallsBehind(of_marks, steps, phase);
  };
  const auto unseen_ns = [&] {
    return SaturatingSub(ClampToU64(utilisation * Total(load.ByPhase())),
                         Total(load.math_ns) + Total(load.unsure_ns));
  };
  PhaseTimes launches{};
  for (const pb::Phase phase : kPhases) launches[phase] = steps.Count(pb::COUNTER_LAUNCHES, phase);
  PhaseTimes of_training = launches;
  PhaseTimes of_validation{};
  std::swap(of_training[pb::PHASE_EVAL], of_validation[pb::PHASE_EVAL]);
  if (in_training) {
    const uint64_t busy_ns = ClampToU64(*in_training * OutsideValidation(load.ByPhase()));
    AddUnseenWork(load, SaturatingSub(busy_ns, OutsideValidation(load.math_ns)), of_training, is_unsure);
    AddUnseenWork(load, unseen_ns(), of_validation, is_unsure);
  } else {
    AddUnseenWork(load, unseen_ns(), launches, is_unsure);
    // The readings cannot tell training from validation. The work that validation got above may be
    // training's, and training may have been as busy as the highest reading, so that much of its idle time is
    // unsure.
    const uint64_t given_ns = of_marks.idle_ns[pb::PHASE_EVAL] - load.idle_ns[pb::PHASE_EVAL];
    const uint64_t most_ns =
        ClampToU64(steps.usage.gpu.highest_percent / 100.0 * OutsideValidation(load.ByPhase()));
    const uint64_t idle_before_ns = Total(load.idle_ns);
    AddUnseenWork(load, std::max(given_ns, SaturatingSub(most_ns, OutsideValidation(load.math_ns))),
                  of_training, [](pb::Phase) { return true; });
    MoveTime(std::min(given_ns, idle_before_ns - Total(load.idle_ns)), load.math_ns[pb::PHASE_EVAL],
             load.unsure_ns[pb::PHASE_EVAL]);
  }
}

// The marks count a phase's time as idle while the host is still in it. This returns how much of that time
// the GPU may have worked in after all.
uint64_t DoubtfulNs(const GpuLoad& of_marks, const StepAggregate& steps, pb::Phase phase) {
  const uint64_t idle_ns = of_marks.idle_ns[phase];
  if (phase == pb::PHASE_DATA) return 0;
  // Work that outlasts the host's part of a phase may have run all through that part. But a loop's own code
  // often launches a little work after a long wait, as when it makes a batch. There, only much work counts.
  if (FallsBehind(of_marks, steps, phase) &&
      (phase != pb::PHASE_OTHER || 2 * of_marks.math_ns[phase] >= idle_ns))
    return idle_ns;
  // A GPU that keeps up with the host may be busy from one launch to the next. Where launches come quickly,
  // that takes only small kernels, so the host still holds the job up and none of the time is doubted.
  const uint64_t launches = steps.Count(pb::COUNTER_LAUNCHES, phase);
  return idle_ns > launches * kLongestBetweenQuickLaunchesNs ? launches * kLongestUsualKernelNs : 0;
}

// Returns whether NVML's readings say anything about training, and not only about validation.
bool HasReadTraining(const StepAggregate& steps) {
  const double validation = Share(steps.phase_ns[pb::PHASE_EVAL], Total(steps.phase_ns));
  return steps.usage.gpu_in_training.count > 0 ||
         (steps.usage.gpu.count > 0 && validation <= kMaxShareOfSlightValidation);
}

}  // namespace

// NVML counts it as work when the driver clears memory. For expandable segments, how much it clears is
// unknown.
std::optional<double> Utilisation(const StepAggregate& steps, const GpuReadings& readings) {
  if (readings.count == 0) return std::nullopt;
  const double clearing = Share(ClearingNs(steps), steps.PacedNs());
  return std::max(0.0, Share(readings.percent_sum, readings.count) / 100 - clearing);
}

// One or two readings between validations may still hold some of them.
std::optional<double> UtilisationOfTraining(const StepAggregate& steps) {
  const GpuReadings& readings = steps.usage.gpu_in_training;
  if (readings.count < std::min(kMinReadingsOfTraining, steps.usage.gpu.count)) return std::nullopt;
  return Utilisation(steps, readings);
}

void AddUtilisation(GpuLoad& load, const Rank& rank, const StepAggregate& steps,
                    std::optional<double> busy_in_training) {
  const GpuLoad of_marks = load;
  const std::optional<double> utilisation = Utilisation(steps, steps.usage.gpu);
  if (utilisation) {
    AddUnmarkedValidation(load, steps);
    SpreadUtilisation(load, steps, *utilisation, busy_in_training, UnmapsSegments(rank, steps));
  }
  if (HasReadTraining(steps)) return;
  load.may_miss_work = true;
  for (const pb::Phase phase : kPhases) {
    if (!utilisation || IsTraining(phase))
      MoveTime(DoubtfulNs(of_marks, steps, phase), load.idle_ns[phase], load.unsure_ns[phase]);
  }
}

// NVML reads only one of a process's GPUs, and what it says of other tenants is rough.
bool AgreeWithNvml(const GpuLoad& timed, const Rank& rank, const StepAggregate& steps) {
  const GpuReadings& readings = steps.usage.gpu_in_training;
  const bool is_shared = !rank.gpu.states.empty() && rank.gpu.states.back().other_processes() > 0;
  if (readings.count < kMinReadingsOfTraining || is_shared || std::popcount(rank.gpu.used_devices) > 1)
    return true;
  return timed.BusyShare() - Utilisation(steps, readings).value_or(1) <= kMaxFallOfUtilisation;
}

}  // namespace stallwatch
