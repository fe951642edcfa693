// host-sync: the GPU idles because the host keeps stopping to read values from it, as with `.item()` in a
// loop.
//
// The signals are the count of synchronisations at each line, the samples at those lines and, with kernel
// times, the GPU's idle time after each synchronisation. The detector must not flag the few synchronisations
// that every loop has, nor many that each wait for a busy GPU, since that time is spent computing.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/cudnn_tuning.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// Every loop synchronises a few times, to copy its batch and to log some numbers.
constexpr double kMinSyncsInStep = 8;
// A line that synchronises less often in a step is one of those, and its time is not counted.
constexpr double kMinSyncsAtLine = 4;
// A line such as `if x[i] > 0` costs an index, a comparison and the read itself. A line that takes more round
// trips than this, such as the call of a whole model, is doing other work.
constexpr double kMaxRoundTripsForSync = 4;

bool IsSync(const SampleKey& key) {
  return key.source == SampleKey::kGpuCall && key.call == pb::GpuCall::SYNC && key.phase != pb::PHASE_EVAL;
}

std::optional<Finding> DetectHostSync(const RankView& view) {
  const StepAggregate& window = view.window();
  const double syncs = window.PerStep(window.Count(pb::COUNTER_SYNCS));
  if (syncs < kMinSyncsInStep) return std::nullopt;
  const Stacks& stacks = view.stacks();
  const std::vector<Line> lines = TopLines(stacks, window, IsSync);
  // `allocator-thrash` has the fix for those of cuDNN's tuning.
  if (!lines.empty() && IsCallInConvolution(view, lines.front().heaviest) && TuningNs(view) > 0)
    return std::nullopt;
  const auto syncs_often = [&](const SampleKey& key) {
    const auto line = std::ranges::find(lines, stacks.LineToBlame(key.stack), &Line::frame);
    return line != lines.end() && line->frame != nullptr &&
           window.PerStep(line->weight.count) >= kMinSyncsAtLine;
  };
  const uint64_t round_trips_ns = RoundTripsNs(
      window, Sum(window, [&](const SampleKey& key) { return IsSync(key) && syncs_often(key); }).count);
  const uint64_t at_lines_ns =
      Sum(window, [&](const SampleKey& key) { return IsTrainingSample(key) && syncs_often(key); }).ns;
  const uint64_t waiting_ns = Sum(window, [&](const SampleKey& key) {
                                return IsTrainingSample(key) && key.wait == pb::WAIT_GPU && syncs_often(key);
                              }).ns;
  // A synchronisation that takes more than a round trip waits for a GPU that works, which is no loss.
  uint64_t lost_ns = std::min<uint64_t>(SaturatingSub(at_lines_ns, SaturatingSub(waiting_ns, round_trips_ns)),
                                        ClampToU64(kMaxRoundTripsForSync * round_trips_ns));
  if (const GpuTotals gpu = CurrentTimes(view.rank); gpu.steps > 0) {
    // Idle time outside the four phases belongs to `loop-overhead`, even if it follows a synchronisation.
    const double after_syncs =
        Share(SaturatingSub(gpu.idle_after_sync_ns, gpu.idle_ns[pb::PHASE_OTHER]), gpu.span_ns);
    lost_ns = std::max(lost_ns, ClampToU64(after_syncs * window.TrainingNs()));
  }
  if (const GpuLoad load = MeasureGpuLoad(view.rank, window); load.source != GpuLoad::kWaits)
    lost_ns = std::min(lost_ns, load.IdleNs() + TrainingTotal(load.unsure_ns));
  const std::optional<Cost> cost = Judge(view, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kHostSync, *cost);
  finding.message =
      absl::StrFormat("the GPU idles behind %s synchronisations for %s", FormatCount(ClampToU64(syncs)),
                      DescribeShareOfStep(window, cost->lost_ns));
  finding.location = FirstPlace(lines);
  if (!lines.empty()) {
    // Calls reach the window up to a second after their steps, so their number is taken from the steps' own
    // counter, and only the line's share of it from the calls.
    const double at_line = syncs * Share(lines.front().weight.count, Sum(lines).count);
    finding.notes.push_back(absl::StrFormat("that line waits for the GPU %s times a step",
                                            FormatCount(ClampToU64(std::round(at_line)))));
  }
  Advise(finding, view, *cost,
         "compute with tensors (`sum`, `where`) in place of `.item()` and `if tensor`, or read them all at "
         "once with `.tolist()`");
  return finding;
}

// While the GPU idles behind a synchronisation, the host runs the loop that reads the values.
bool ClaimsSyncing(const KindOfTime& time) { return time.Computes(); }

}  // namespace

constexpr FindingType catalog::kHostSync = {
    .id = "host-sync",
    .meaning = "The GPU idles while the host reads values from it.",
    .rule =
        "A lasting slowness behind 8 or more synchronisations a step. Time in which the GPU is busy does not "
        "count.",
    .fixes =
        "Compute with tensors in place of `.item()` and `if tensor`, or read them all at once with "
        "`.tolist()`.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectHostSync, .order = 230}},
    .claims = ClaimsSyncing,
    .can_make_rank_late = true,
};

}  // namespace stallwatch
