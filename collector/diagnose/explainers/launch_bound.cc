#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A small model has a few hundred, and is no worse for leaving the GPU idle.
constexpr double kMinLaunchesInStep = 1000;
// PyTorch needs 5 to 20 us for an operator. A host that takes longer is doing something else.
constexpr double kMaxHostNsForLaunch = 40 * kMicrosecond;
constexpr double kMaxNsOfTinyKernel = 10 * kMicrosecond;
constexpr double kShareOfIdleGpu = 0.5;
constexpr double kMaxWaitForIdleGpu = 0.1;
constexpr uint32_t kUtilisationOfBusyGpu = 80;
constexpr pb::Phase kLaunchingPhases[] = {pb::PHASE_FORWARD, pb::PHASE_BACKWARD, pb::PHASE_OPTIMIZER};

}  // namespace

std::optional<Finding> DetectLaunchBound(const RankView& view) {
  const StepAggregate& window = view.window();
  const GpuTotals gpu = CurrentTimes(view);
  const double launches =
      gpu.steps > 0 ? Share(gpu.kernels, gpu.steps) : window.PerStep(window.Count(pb::COUNTER_LAUNCHES));
  if (launches < kMinLaunchesInStep) return std::nullopt;
  uint64_t host_ns = 0;
  uint64_t idle_ns = 0;
  for (const pb::Phase phase : kLaunchingPhases) {
    host_ns += OwnNs(window, phase);
    idle_ns += ClampToU64(Share(gpu.idle_ns[phase], gpu.steps) * window.steps);
  }
  const double kernel_ns = Share(SaturatingSub(gpu.busy_ns, gpu.exposed_comm_ns), gpu.kernels);
  if (gpu.steps > 0) {
    if (kernel_ns > kMaxNsOfTinyKernel || Share(idle_ns, host_ns) < kShareOfIdleGpu) return std::nullopt;
  } else {
    const auto& states = view.rank.gpu.states;
    if (window.PerStep(host_ns) / launches > kMaxHostNsForLaunch * HostSlowness(window)) return std::nullopt;
    if (Share(WaitedNs(window), window.TrainingNs()) > kMaxWaitForIdleGpu) return std::nullopt;
    if (!states.empty() && states.back().utilisation_percent() >= kUtilisationOfBusyGpu) return std::nullopt;
    idle_ns = ClampToU64(host_ns * kShareOfIdleGpu);
  }
  const std::optional<Cost> cost = Judge(view, window, {idle_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kLaunchBound, *cost);
  finding.message = absl::StrFormat("the GPU waits for the host, which launches %s kernels in a %s step",
                                    FormatCount(ClampToU64(launches)), FormatDuration(window.StepSeconds()));
  const std::vector<Line> lines = TopLines(
      view.stacks(), window,
      [](const SampleKey& key) {
        return IsSampleOf(key, pb::PHASE_FORWARD) || IsSampleOf(key, pb::PHASE_OPTIMIZER);
      },
      Blame::kInnermost);
  finding.location = FirstPlace(lines);
  if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty())
    finding.notes.push_back("launching: " + shares);
  finding.help =
      "replace loops with batched operators, raise the batch size, or use `torch.compile` or CUDA graphs";
  if (gpu.steps == 0) return finding;
  finding.notes.push_back(
      absl::StrFormat("a kernel takes %.1f us on average, and the GPU is idle %s of the time",
                      kernel_ns / kMicrosecond, FormatPercent(gpu.IdleShare())));
  Advise(finding, view, *cost, std::string(finding.help));
  return finding;
}

}  // namespace stallwatch
