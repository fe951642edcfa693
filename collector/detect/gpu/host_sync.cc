#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/lines.h"

namespace stallwatch {
namespace {

// A batch's copies and a few logged numbers are in every loop.
constexpr double kFewestSyncsInStep = 8;
constexpr double kFewestSyncsAtLine = 4;

}  // namespace

std::optional<Finding> DetectHostSync(const Inquiry& inquiry) {
  const Stretch& window = inquiry.window();
  const double syncs = window.PerStep(window.Count(pb::COUNTER_SYNCS));
  if (syncs < kFewestSyncsInStep) return std::nullopt;
  const Stacks& stacks = inquiry.stacks();
  const std::vector<Line> lines = TopLines(stacks, window, [](const Spot& spot) {
    return spot.source == Spot::kGpuCall && spot.call == pb::GpuCall::SYNC && spot.phase != pb::PHASE_EVAL;
  });
  const auto syncs_often = [&](const Spot& spot) {
    const auto line = std::ranges::find(lines, stacks.LineToBlame(spot.stack), &Line::frame);
    return line != lines.end() && line->frame != nullptr &&
           window.PerStep(line->weight.count) >= kFewestSyncsAtLine;
  };
  // While a synchronisation waits the GPU is busy, so only the rest of the time at those lines is lost.
  const uint64_t at_lines_ns =
      Sum(window, [&](const Spot& spot) { return IsTrainingSample(spot) && syncs_often(spot); }).ns;
  const uint64_t waiting_ns =
      Sum(window, [&](const Spot& spot) {
        return spot.source == Spot::kWait && spot.wait == pb::WAIT_GPU && syncs_often(spot);
      }).ns;
  const GpuTotals gpu = inquiry.rank.gpu.Window();
  const uint64_t idle_ns = Excess(Share(gpu.idle_after_sync_ns, gpu.steps) * window.steps,
                                  OwnNs(window, pb::PHASE_DATA) + OwnNs(window, pb::PHASE_OTHER));
  const std::optional<Cost> cost =
      Judge(inquiry, window, {std::max(Excess(at_lines_ns, waiting_ns), idle_ns)});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kHostSync, *cost);
  finding.message = absl::StrFormat("the GPU idles behind %s synchronisations for %s", FormatCount(syncs),
                                    DescribeShareOfStep(window, cost->lost_ns));
  finding.location = FirstPlace(lines);
  if (!lines.empty()) {
    finding.notes.push_back(absl::StrFormat("that line waits for the GPU %s times a step",
                                            FormatCount(window.PerStep(lines.front().weight.count))));
  }
  Advise(finding, inquiry, *cost,
         "compute with tensors (`sum`, `where`) in place of `.item()` and `if tensor`, or read them all at "
         "once with `.tolist()`");
  return finding;
}

}  // namespace stallwatch
