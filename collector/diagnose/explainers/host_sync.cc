#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A batch's copies and a few logged numbers are in every loop.
constexpr double kMinSyncsInStep = 8;
constexpr double kMinSyncsAtLine = 4;
// An index, a comparison and the read itself. A line that takes longer, such as a whole model's call, is
// doing other work.
constexpr double kMaxRoundTripsForSync = 4;

bool IsSync(const SampleKey& key) {
  return key.source == SampleKey::kGpuCall && key.call == pb::GpuCall::SYNC && key.phase != pb::PHASE_EVAL;
}

}  // namespace

std::optional<Finding> DetectHostSync(const RankView& view) {
  const StepAggregate& window = view.window();
  const double syncs = window.PerStep(window.Count(pb::COUNTER_SYNCS));
  if (syncs < kMinSyncsInStep) return std::nullopt;
  const Stacks& stacks = view.stacks();
  const std::vector<Line> lines = TopLines(stacks, window, IsSync);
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
  if (const GpuTotals gpu = CurrentTimes(view); gpu.steps > 0) {
    // Time outside the passes is `loop-overhead`'s, whatever came before it.
    const double after_syncs =
        Share(SaturatingSub(gpu.idle_after_sync_ns, gpu.idle_ns[pb::PHASE_OTHER]), gpu.span_ns);
    lost_ns = ClampToU64(std::min<double>(std::max<double>(lost_ns, after_syncs * window.TrainingNs()),
                                          gpu.IdleShare() * window.TrainingNs()));
  }
  const std::optional<Cost> cost = Judge(view, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kHostSync, *cost);
  finding.message =
      absl::StrFormat("the GPU idles behind %s synchronisations for %s", FormatCount(ClampToU64(syncs)),
                      DescribeShareOfStep(window, cost->lost_ns));
  finding.location = FirstPlace(lines);
  if (!lines.empty()) {
    finding.notes.push_back(
        absl::StrFormat("that line waits for the GPU %s times a step",
                        FormatCount(ClampToU64(window.PerStep(lines.front().weight.count)))));
  }
  Advise(finding, view, *cost,
         "compute with tensors (`sum`, `where`) in place of `.item()` and `if tensor`, or read them all at "
         "once with `.tolist()`");
  return finding;
}

}  // namespace stallwatch
