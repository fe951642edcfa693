#include "collector/timeline/gpu_time.h"

#include <algorithm>

namespace stallwatch {
namespace {

// A copy to the host and the wait for it take 10 to 20 us on an idle GPU, and a launch 2 to 10.
constexpr uint64_t kRoundTripNs = 25 * kMicrosecond;
constexpr uint64_t kLaunchNs = 15 * kMicrosecond;
// If steps have become longer or shorter by this factor, older kernel times no longer describe them.
constexpr double kMaxPaceChange = 1.5;
// This floor keeps the slowness finite for a thread that hardly ever gets a core.
constexpr double kMinShareOfCore = 0.1;

// A stream's queue is known to hold about half as many launches as this.
constexpr double kMaxQueuedLaunches = 2048;

PhaseTimes WaitsInLaunches(const StepAggregate& window) {
  PhaseTimes times{};
  for (const auto& [key, weight] : window.samples) {
    if (key.source == SampleKey::kSample && key.wait == pb::WAIT_LAUNCH)
      times[KnownPhase(key.phase)] += weight.ns;
  }
  for (const pb::Phase phase : kPhases) {
    const double launching_ns = window.Count(pb::COUNTER_LAUNCHES, phase) * kLaunchNs * HostSlowness(window);
    times[phase] = SaturatingSub(times[phase], ClampToU64(launching_ns));
  }
  return times;
}

}  // namespace

GpuTotals CurrentTimes(const Rank& rank) {
  const StepAggregate& window = rank.history.window();
  const GpuTotals gpu = rank.gpu.Window();
  if (gpu.steps == 0) return {};
  const double change = Share(Share(gpu.span_ns, gpu.steps), window.PerStep(window.PacedNs()));
  const bool is_recent = rank.gpu.recent.back().step() >= window.first_step;
  return is_recent || (change < kMaxPaceChange && change > 1 / kMaxPaceChange) ? gpu : GpuTotals();
}

double HostSlowness(const StepAggregate& window) {
  return 1 / std::max(kMinShareOfCore, 1 - Share(window.usage.run_queue_ns, window.usage.wall_ns));
}

uint64_t RoundTripsNs(const StepAggregate& window, uint64_t calls) {
  return ClampToU64(calls * kRoundTripNs * HostSlowness(window));
}

PhaseTimes WaitsForGpu(const StepAggregate& window) {
  PhaseTimes times = WaitsInLaunches(window);
  for (const pb::Phase phase : kPhases) {
    times[phase] += SaturatingSub(window.Count(pb::WAIT_GPU, phase),
                                  RoundTripsNs(window, window.Count(pb::COUNTER_SYNCS, phase)));
    times[phase] = std::min(times[phase], window.phase_ns[phase]);
  }
  return times;
}

uint64_t WaitedForGpuNs(const StepAggregate& window) { return TrainingTotal(WaitsForGpu(window)); }

uint64_t WaitedInLaunchesNs(const StepAggregate& window) { return TrainingTotal(WaitsInLaunches(window)); }

std::optional<uint64_t> QueuedStepsNs(const Rank& rank) {
  const StepAggregate& steady = rank.history.steady();
  const double fit_in_queue =
      kMaxQueuedLaunches / std::max(1.0, steady.PerStep(steady.Count(pb::COUNTER_LAUNCHES)));
  const auto queued_since = [&](uint64_t step) {
    return std::min<double>(SaturatingSub(rank.history.steps(), step), fit_in_queue + 1);
  };
  // Until the host has waited for most of its steps, their mean is only the time to queue them.
  const double unsynced = queued_since(rank.gpu.last_synced_step);
  if (steady.gpu.paced_steps == 0 && unsynced > std::max(1.0, steady.steps / 2.0)) return std::nullopt;
  // A synchronisation may have been with another stream, so marks are the better evidence.
  const double queued = rank.gpu.last_marked_step > 0 ? queued_since(rank.gpu.last_marked_step) : unsynced;
  return ClampToU64(queued * std::max(steady.StepSeconds(), rank.history.window().StepSeconds()) * kSecond);
}

}  // namespace stallwatch
