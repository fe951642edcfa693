// launch-bound: a step launches so many tiny kernels that the GPU waits for the host.
//
// With kernel times, the signals are the mean length of a kernel and the GPU's idle time in the phases that
// launch. Without them, the detector infers the same from a host that launches quickly and hardly ever waits
// for the GPU. It must not flag a small model with few launches, a job with many launches whose GPU is busy,
// or a host that is slow for another reason.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// A small model launches a few hundred kernels in a step, and there is no fault in its leaving the GPU idle.
constexpr double kMinLaunchesInStep = 1000;
// PyTorch needs 5 to 20 us for an operator. A host that takes longer is doing something else.
constexpr double kMaxHostNsForLaunch = 40 * kMicrosecond;
// A kernel that is shorter than this ends before the host can launch the next.
constexpr double kMaxNsOfTinyKernel = 10 * kMicrosecond;
// The GPU must idle for this share of the time in which the host launches, or the host is not what mostly
// sets the pace. Without kernel times, this least share is also the estimate of the loss.
constexpr double kMinIdleShareOfLaunching = 0.5;
// Without kernel times, either of these shows that the GPU has enough to do: the host waits for it for this
// share of the step, or NVML gives it this utilisation.
constexpr double kMaxWaitShareOfStep = 0.1;
constexpr uint32_t kMinUtilisationOfBusyGpu = 80;

constexpr pb::Phase kLaunchingPhases[] = {pb::PHASE_FORWARD, pb::PHASE_BACKWARD, pb::PHASE_OPTIMIZER};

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
    if (kernel_ns > kMaxNsOfTinyKernel || Share(idle_ns, host_ns) < kMinIdleShareOfLaunching)
      return std::nullopt;
  } else {
    const auto& states = view.rank.gpu.states;
    if (window.PerStep(host_ns) / launches > kMaxHostNsForLaunch * HostSlowness(window)) return std::nullopt;
    if (Share(WaitedForGpuNs(window), window.TrainingNs()) > kMaxWaitShareOfStep) return std::nullopt;
    if (!states.empty() && states.back().utilisation_percent() >= kMinUtilisationOfBusyGpu)
      return std::nullopt;
    idle_ns = ClampToU64(host_ns * kMinIdleShareOfLaunching);
  }
  const std::optional<Cost> cost = Judge(view, window, {idle_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kLaunchBound, *cost);
  finding.message = absl::StrFormat("the GPU waits for the host, which launches %s kernels a step",
                                    FormatCount(ClampToU64(launches)));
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

// A loop of tiny operators is what launches the tiny kernels.
bool ClaimsLaunching(const KindOfTime& time) {
  return time.account == Account::kOverhead || (time.is_in_loop && time.Computes());
}

}  // namespace

constexpr FindingType catalog::kLaunchBound = {
    .id = "launch-bound",
    .meaning = "The GPU waits for the host to launch a great many tiny kernels.",
    .rule =
        "A step has 1,000 launches or more, and the GPU is idle for half the time that they take. Without "
        "kernel times: the host spends under 40 us on each, and hardly waits for the GPU.",
    .fixes =
        "Replace loops with batched operators, raise the batch size, or use `torch.compile` or CUDA graphs.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectLaunchBound, .order = 220}},
    .claims = ClaimsLaunching,
    .explained_by = {{&kCpuFallback, Reach::kSameRank},
                     {&kDebugMode, Reach::kSameRank},
                     {&kRecompile, Reach::kSameRank},
                     {&kCpuContention, Reach::kSameRank},
                     {&kGcPause, Reach::kSameRank},
                     {&kHostSync, Reach::kSameRank},
                     {&kAllocatorThrash, Reach::kSameRank},
                     {&kSlowBackward, Reach::kSameRank}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
