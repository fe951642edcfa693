#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/gpu/gpu_time.h"
#include "collector/detect/lines.h"

namespace stallwatch {
namespace {

// A small model has a few hundred, and is no worse for leaving the GPU idle.
constexpr double kFewestLaunchesInStep = 1000;
// PyTorch needs 5 to 20 us for an operator. A host that takes longer is doing something else.
constexpr double kMostHostNsForLaunch = 40 * kMicrosecond;
constexpr double kMostNsOfTinyKernel = 10 * kMicrosecond;
constexpr double kShareOfIdleGpu = 0.5;
constexpr double kMostWaitForIdleGpu = 0.1;
constexpr uint32_t kUtilisationOfBusyGpu = 80;
constexpr pb::Phase kLaunchingPhases[] = {pb::PHASE_FORWARD, pb::PHASE_BACKWARD, pb::PHASE_OPTIMIZER};

}  // namespace

std::optional<Finding> DetectLaunchBound(const Inquiry& inquiry) {
  const Stretch& window = inquiry.window();
  const GpuTotals gpu = CurrentTimes(inquiry);
  const double launches =
      gpu.steps > 0 ? Share(gpu.kernels, gpu.steps) : window.PerStep(window.Count(pb::COUNTER_LAUNCHES));
  if (launches < kFewestLaunchesInStep) return std::nullopt;
  uint64_t host_ns = 0;
  uint64_t idle_ns = 0;
  for (const pb::Phase phase : kLaunchingPhases) {
    host_ns += OwnNs(window, phase);
    idle_ns += Whole(Share(gpu.idle_ns[phase], gpu.steps) * window.steps);
  }
  const double kernel_ns = Share(Excess(gpu.busy_ns, gpu.exposed_comm_ns), gpu.kernels);
  if (gpu.steps > 0) {
    if (kernel_ns > kMostNsOfTinyKernel || Share(idle_ns, host_ns) < kShareOfIdleGpu) return std::nullopt;
  } else {
    const auto& states = inquiry.rank.gpu.states;
    if (window.PerStep(host_ns) / launches > kMostHostNsForLaunch * HostSlowness(window)) return std::nullopt;
    if (Share(WaitedNs(window), window.TrainingNs()) > kMostWaitForIdleGpu) return std::nullopt;
    if (!states.empty() && states.back().utilisation_percent() >= kUtilisationOfBusyGpu) return std::nullopt;
    idle_ns = Whole(host_ns * kShareOfIdleGpu);
  }
  const std::optional<Cost> cost = Judge(inquiry, window, {idle_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kLaunchBound, *cost);
  finding.message = absl::StrFormat("the GPU waits for the host, which launches %s kernels in a %s step",
                                    FormatCount(Whole(launches)), FormatDuration(window.StepSeconds()));
  const std::vector<Line> lines = TopLines(
      inquiry.stacks(), window,
      [](const Spot& spot) {
        return IsSampleOf(spot, pb::PHASE_FORWARD) || IsSampleOf(spot, pb::PHASE_OPTIMIZER);
      },
      Blame::kInnermost);
  finding.location = FirstPlace(lines);
  if (const std::string shares = DescribeShares(inquiry.timeline, lines); !shares.empty())
    finding.notes.push_back("launching: " + shares);
  finding.help =
      "replace loops with batched operators, raise the batch size, or use `torch.compile` or CUDA graphs";
  if (gpu.steps == 0) return finding;
  finding.notes.push_back(
      absl::StrFormat("a kernel takes %.1f us on average, and the GPU is idle %s of the time",
                      kernel_ns / kMicrosecond, FormatPercent(gpu.IdleShare())));
  Advise(finding, inquiry, *cost, std::string(finding.help));
  return finding;
}

}  // namespace stallwatch
