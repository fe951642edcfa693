#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/gpu/gpu_time.h"
#include "collector/detect/lines.h"

namespace stallwatch {
namespace {

// A batch's copies and a few logged numbers are in every loop.
constexpr double kFewestSyncsInStep = 8;
constexpr double kFewestSyncsAtLine = 4;
// An index, a comparison and the read itself. A line that takes longer, such as a whole model's call, is
// doing other work.
constexpr double kMostRoundTripsForSync = 4;

bool IsSync(const Spot& spot) {
  return spot.source == Spot::kGpuCall && spot.call == pb::GpuCall::SYNC && spot.phase != pb::PHASE_EVAL;
}

}  // namespace

std::optional<Finding> DetectHostSync(const Inquiry& inquiry) {
  const Stretch& window = inquiry.window();
  const double syncs = window.PerStep(window.Count(pb::COUNTER_SYNCS));
  if (syncs < kFewestSyncsInStep) return std::nullopt;
  const Stacks& stacks = inquiry.stacks();
  const std::vector<Line> lines = TopLines(stacks, window, IsSync);
  const auto syncs_often = [&](const Spot& spot) {
    const auto line = std::ranges::find(lines, stacks.LineToBlame(spot.stack), &Line::frame);
    return line != lines.end() && line->frame != nullptr &&
           window.PerStep(line->weight.count) >= kFewestSyncsAtLine;
  };
  const uint64_t round_trips_ns = RoundTripsNs(
      window, Sum(window, [&](const Spot& spot) { return IsSync(spot) && syncs_often(spot); }).count);
  const uint64_t at_lines_ns =
      Sum(window, [&](const Spot& spot) { return IsTrainingSample(spot) && syncs_often(spot); }).ns;
  const uint64_t waiting_ns =
      Sum(window, [&](const Spot& spot) {
        return IsTrainingSample(spot) && spot.wait == pb::WAIT_GPU && syncs_often(spot);
      }).ns;
  // A synchronisation that takes more than a round trip waits for a GPU that works, which is no loss.
  uint64_t lost_ns = std::min<uint64_t>(Excess(at_lines_ns, Excess(waiting_ns, round_trips_ns)),
                                        Whole(kMostRoundTripsForSync * round_trips_ns));
  if (const GpuTotals gpu = CurrentTimes(inquiry); gpu.steps > 0) {
    // Time outside the passes is `loop-overhead`'s, whatever came before it.
    const double after_syncs =
        Share(Excess(gpu.idle_after_sync_ns, gpu.idle_ns[pb::PHASE_OTHER]), gpu.span_ns);
    lost_ns = Whole(std::min<double>(std::max<double>(lost_ns, after_syncs * window.TrainingNs()),
                                     gpu.IdleShare() * window.TrainingNs()));
  }
  const std::optional<Cost> cost = Judge(inquiry, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kHostSync, *cost);
  finding.message = absl::StrFormat("the GPU idles behind %s synchronisations for %s",
                                    FormatCount(Whole(syncs)), DescribeShareOfStep(window, cost->lost_ns));
  finding.location = FirstPlace(lines);
  if (!lines.empty()) {
    finding.notes.push_back(absl::StrFormat("that line waits for the GPU %s times a step",
                                            FormatCount(Whole(window.PerStep(lines.front().weight.count)))));
  }
  Advise(finding, inquiry, *cost,
         "compute with tensors (`sum`, `where`) in place of `.item()` and `if tensor`, or read them all at "
         "once with `.tolist()`");
  return finding;
}

}  // namespace stallwatch
