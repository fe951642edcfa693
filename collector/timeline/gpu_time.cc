#include "collector/timeline/gpu_time.h"

#include <algorithm>

#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A copy to the host and the wait for it take 10 to 20 us on an idle GPU, and a launch 2 to 10.
constexpr uint64_t kRoundTripNs = 25 * kMicrosecond;
constexpr uint64_t kLaunchNs = 15 * kMicrosecond;
// If steps have become longer or shorter by this factor, older kernel times no longer describe them.
constexpr double kMaxPaceChange = 1.5;
// This floor keeps the slowness finite for a thread that hardly ever gets a core.
constexpr double kMinShareOfCore = 0.1;

}  // namespace

GpuTotals CurrentTimes(const RankView& view) {
  const StepAggregate& window = view.window();
  const GpuTotals gpu = view.rank.gpu.Window();
  if (gpu.steps == 0) return {};
  const double change = Share(Share(gpu.span_ns, gpu.steps), window.PerStep(window.TrainingNs()));
  const bool is_recent = view.rank.gpu.recent.back().step() >= window.first_step;
  return is_recent || (change < kMaxPaceChange && change > 1 / kMaxPaceChange) ? gpu : GpuTotals();
}

double HostSlowness(const StepAggregate& window) {
  return 1 / std::max(kMinShareOfCore, 1 - Share(window.usage.run_queue_ns, window.usage.wall_ns));
}

uint64_t RoundTripsNs(const StepAggregate& window, uint64_t calls) {
  return ClampToU64(calls * kRoundTripNs * HostSlowness(window));
}

uint64_t WaitedInLaunchesNs(const StepAggregate& window) {
  const uint64_t in_launches_ns = Sum(window, [](const SampleKey& key) {
                                    return IsTrainingSample(key) && key.wait == pb::WAIT_LAUNCH;
                                  }).ns;
  return SaturatingSub(in_launches_ns,
                       ClampToU64(window.Count(pb::COUNTER_LAUNCHES) * kLaunchNs * HostSlowness(window)));
}

uint64_t WaitedForGpuNs(const StepAggregate& window) {
  return SaturatingSub(window.Count(pb::WAIT_GPU), RoundTripsNs(window, window.Count(pb::COUNTER_SYNCS))) +
         WaitedInLaunchesNs(window);
}

uint64_t BusyNs(const RankView& view) {
  const StepAggregate& window = view.window();
  const GpuTotals gpu = CurrentTimes(view);
  // A collective that waits for a peer is no work.
  const double share = Share(SaturatingSub(gpu.busy_ns, gpu.exposed_comm_ns), gpu.span_ns);
  return gpu.steps > 0 ? ClampToU64(share * window.TrainingNs()) : WaitedForGpuNs(window);
}

}  // namespace stallwatch
