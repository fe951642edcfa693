// launch-bound: the GPU waits for the host to launch its work.
//
// The signal is the time in which the GPU idles while the host dispatches operators or runs Python between
// them. Any large share of that is said, with the host's lines. It is only a note, since a small model or a
// small batch may be meant, unless a step launches a great many tiny kernels. The detector must not claim
// idleness that it has no evidence of, nor time in one function of Python, which is a `time-sink`.
#include <absl/container/btree_map.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/missing_kernel.h"
#include "collector/ledger/sinks.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// A small model launches a few hundred kernels in a step, and there is no fault in its leaving the GPU idle.
constexpr double kMinLaunchesInStep = 1000;
// A kernel that is shorter than this ends before the host can launch the next.
constexpr double kMaxNsOfTinyKernel = 10 * kMicrosecond;
// With this share of the step busy, the GPU would gain much if the host could run ahead of it.
constexpr double kMinBusyShareToOverlap = 0.2;
// Over this many steps and this time, no single pause of the machine makes a GPU look idle.
constexpr uint64_t kMinStepsOfBriefRun = 20;
constexpr uint64_t kMinNsOfBriefRun = 500 * kMillisecond;
constexpr double kMinShareOfPythonToName = 0.3;
// A model's operators take a few tens of microseconds for each launch, so those that take this long do more.
constexpr double kMinNsOfLaunchThatComputes = 150 * kMicrosecond;

struct Launching {
  Ledger idle;  // what the host did while the GPU waited
  // Large sinks have findings of their own. These are their parts of that time, in loops of operators and
  // elsewhere.
  uint64_t loops_ns = 0;
  uint64_t sinks_ns = 0;
  std::set<uint32_t> stacks_of_sinks;  // outside loops
  bool has_loop = false;
  double launches = 0;  // in a step
  double gpu_ns = 0;    // for each launch
  double host_ns = 0;   // likewise
};

Launching MeasureLaunching(const RankView& view, const GpuLoad& load) {
  const StepAggregate& window = view.window();
  const Ledger ledger = SteadyLedger(view, window);
  const auto is_launching = [](pb::Phase phase, Account account) {
    return IsTraining(phase) && IsComputing(account);
  };
  Launching launching;
  for (const LedgerEntry& entry : ledger.entries) {
    if (is_launching(entry.phase, entry.account)) launching.idle.entries.push_back(entry);
  }
  for (const Sink& sink : FindSinks(
           view, ledger, [&](const KindOfTime& time) { return is_launching(time.phase, time.account); })) {
    const double share = Share(sink.ns, window.TrainingNs());
    launching.has_loop |= sink.loop_count > 0;
    if (share < view.thresholds().warning_share || !StandsOut(sink, share, window)) continue;
    (sink.loop_count > 0 ? launching.loops_ns : launching.sinks_ns) += sink.ns;
    for (const LedgerEntry& entry : sink.entries) {
      if (sink.loop_count == 0) launching.stacks_of_sinks.insert(entry.stack);
    }
  }
  const GpuTotals gpu = CurrentTimes(view.rank);
  launching.launches =
      gpu.steps > 0 ? Share(gpu.kernels, gpu.steps) : window.PerStep(window.Count(pb::COUNTER_LAUNCHES));
  launching.gpu_ns = Share(window.PerStep(load.BusyNs()), launching.launches);
  launching.host_ns = Share(window.PerStep(launching.idle.TotalNs()), launching.launches);
  return launching;
}

std::vector<Line> HostLines(const Stacks& stacks, const Launching& launching) {
  // All frames lie in one array, so the order of their addresses is the same in every run.
  absl::btree_map<const pb::Frame*, uint64_t> times;
  for (const LedgerEntry& entry : launching.idle.entries) {
    if (!launching.stacks_of_sinks.contains(entry.stack))
      times[stacks.LineToBlame(entry.stack, Blame::kInnermost)] += entry.ns;
  }
  std::vector<Line> lines;
  for (const auto& [frame, ns] : times) lines.push_back({.frame = frame, .weight = {.ns = ns}});
  std::ranges::stable_sort(lines, std::greater(), [](const Line& line) { return line.weight.ns; });
  return lines;
}

// Returns whether the host keeps waiting for the GPU, and so cannot queue work ahead of it.
bool AddSynchronisations(Finding& finding, const RankView& view, const GpuLoad& load) {
  const StepAggregate& window = view.window();
  const double syncs = window.PerStep(window.Count(pb::COUNTER_SYNCS));
  if (std::round(syncs) == 0 || load.ShareOf(load.BusyNs()) < kMinBusyShareToOverlap) return false;
  const std::optional<pb::Frame> place = FirstPlace(TopLines(view.stacks(), window, [](const SampleKey& key) {
    return key.source == SampleKey::kWait && key.wait == pb::WAIT_GPU && IsTraining(key.phase);
  }));
  if (!place) return false;
  finding.notes.push_back(absl::StrFormat("the host lets the GPU run dry %s a step, mostly at %s",
                                          FormatCount(ClampToU64(std::round(syncs)), "time"),
                                          DescribeLine(view.timeline, *place)));
  return true;
}

// Returns the fix.
std::string AddCauses(Finding& finding, const RankView& view, const GpuLoad& load,
                      const Launching& launching) {
  const std::vector<Line> lines = HostLines(view.stacks(), launching);
  finding.location = FirstPlace(lines);
  if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty())
    finding.notes.push_back("it waits for: " + shares);
  if (launching.launches >= 1) {
    finding.notes.push_back(absl::StrFormat("for each launch, the GPU works for %s and waits for %s",
                                            FormatFineDuration(Seconds(launching.gpu_ns)),
                                            FormatFineDuration(Seconds(launching.host_ns))));
  }
  const double python = Share(launching.idle.ByAccount()[Account::kPython], launching.idle.TotalNs());
  if (python >= kMinShareOfPythonToName)
    finding.notes.push_back(
        absl::StrFormat("%s of that is Python between the launches", FormatPercent(python)));

  std::string fix = "raise the batch size, or use `torch.compile` or CUDA graphs";
  if (AddSynchronisations(finding, view, load)) fix = "read values from the GPU only every N steps, " + fix;
  return launching.has_loop
             ? WithMissingKernel(finding, view, "replace the loop with batched operators, " + fix)
             : fix;
}

// A profiler slows every operator, and a replay of a graph is one launch for many kernels.
bool ComputesOnHost(const RankView& view, const Launching& launching) {
  const double overhead_share =
      Share(launching.idle.ByAccount()[Account::kOverhead], launching.idle.TotalNs());
  return view.timeline.source().sees_whole_run() && view.window().backward_passes > 0 &&
         overhead_share * launching.host_ns >= kMinNsOfLaunchThatComputes * HostSlowness(view.window());
}

// Such a run gets no warning, but an idle GPU is still said.
bool EndedBeforeJudging(const RankView& view) {
  const StepAggregate& window = view.window();
  return view.rank.HasFinished() && view.timeline.source().sees_whole_run() && !IsLongEnough(window) &&
         window.steps >= kMinStepsOfBriefRun && window.PacedNs() >= kMinNsOfBriefRun;
}

std::optional<Finding> DetectLaunchBound(const RankView& view) {
  if (!view.rank.UsesGpu()) return std::nullopt;
  const StepAggregate& window = view.window();
  const GpuLoad load = MeasureGpuLoad(view.rank, window);
  const double limit = view.thresholds().warning_share;
  if (load.source == GpuLoad::kWaits || load.ShareOf(load.IdleNs()) < limit) return std::nullopt;

  const Launching launching = MeasureLaunching(view, load);
  const uint64_t with_loops_ns = SaturatingSub(launching.idle.TotalNs(), launching.sinks_ns);
  // A loop of tiny kernels is a fault even where the host is quick enough to keep the GPU half busy with
  // them.
  const bool is_brief = EndedBeforeJudging(view);
  const bool has_tiny_kernels = !is_brief && launching.launches >= kMinLaunchesInStep &&
                                launching.gpu_ns <= kMaxNsOfTinyKernel &&
                                (launching.has_loop || with_loops_ns >= load.BusyNs());
  const uint64_t lost_ns =
      SaturatingSub(with_loops_ns, has_tiny_kernels || is_brief ? 0 : launching.loops_ns);
  const std::optional<Cost> cost =
      is_brief ? Cost{&window, lost_ns, Severity::kNote} : Judge(view, window, {lost_ns});
  if (!cost || Share(cost->lost_ns, window.TrainingNs()) < limit) return std::nullopt;

  Finding finding = LastingFinding(catalog::kLaunchBound, *cost);
  finding.message =
      absl::StrFormat("the GPU waits %s%s for the host, which launches %s",
                      load.may_miss_work ? "up to " : "", DescribeShareOfStep(window, cost->lost_ns),
                      FormatCount(ClampToU64(std::round(launching.launches)), "kernel"));
  const std::string fix = AddCauses(finding, view, load, launching);
  if (has_tiny_kernels) {
    Advise(finding, view, *cost, fix);
  } else if (ComputesOnHost(view, launching)) {
    finding.severity = Severity::kNote;
    finding.help =
        "that is far longer than a launch takes, so an operator there probably computes on the CPU: move its "
        "tensors to the GPU";
  } else {
    finding.severity = Severity::kNote;
    finding.help = "if the model and the batch are meant to be this small, that is normal; else " + fix;
  }
  return finding;
}

// A loop of tiny operators is what launches the tiny kernels.
bool ClaimsLaunching(const KindOfTime& time) {
  return time.account == Account::kOverhead || (time.is_in_loop && time.Computes());
}

}  // namespace

constexpr FindingType catalog::kLaunchBound = {
    .id = "launch-bound",
    .meaning = "The GPU waits for the host to launch its work.",
    .rule =
        "For a fifth of the time, the GPU idles while the host dispatches operators or runs Python between "
        "them. That is a note, and a warning if a step has 1,000 launches or more that each give the GPU "
        "under 10 us of work, and either come from a loop or leave it idle for longer than it works.",
    .fixes =
        "Replace loops with batched operators, raise the batch size, or use `torch.compile` or CUDA graphs. "
        "Read values from the GPU less often, so that the host can run ahead.",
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
