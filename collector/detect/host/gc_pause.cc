#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/lines.h"

namespace stallwatch {

std::optional<Finding> DetectGcPause(const Inquiry& inquiry) {
  const auto judge = [&](const Stretch& stretch) {
    const uint64_t paused_ns = stretch.Count(pb::WAIT_GC);
    // A GPU works on through a pause for as long as the host would otherwise have waited for it.
    const uint64_t lost_ns = Excess(paused_ns, inquiry.rank.groups.empty() ? stretch.Count(pb::WAIT_GPU) : 0);
    return Judge(inquiry, stretch, {lost_ns, AccidentNs(stretch, paused_ns, stretch.gc_peaks)});
  };
  const std::optional<Cost> cost = judge(inquiry.window());
  if (!cost) return std::nullopt;
  const Stretch& stretch = *cost->stretch;
  const std::vector<Line> lines = TopLines(inquiry.stacks(), stretch, [](const Spot& spot) {
    return spot.source == Spot::kWait && spot.wait == pb::WAIT_GC;
  });
  Finding finding = LastingFinding(id::kGcPause, *cost);
  finding.message = "Python's garbage collector takes " + DescribeShareOfStep(stretch, cost->lost_ns);
  finding.location = FirstPlace(lines);
  const bool is_asked_for =
      !lines.empty() && !inquiry.stacks().FrameIndexes(lines.front().heaviest.stack).empty() &&
      absl::StrContains(inquiry.stacks()
                            .FrameAt(inquiry.stacks().FrameIndexes(lines.front().heaviest.stack).front())
                            .source(),
                        "collect(");
  finding.notes.push_back(
      absl::StrFormat("%s; the longest pause in a step was %s",
                      is_asked_for ? "that line asks for it" : "the objects that this line makes set it off",
                      FormatDuration(Seconds(stretch.gc_peaks.first))));
  // Turning the collector off is no advice: cycles that hold tensors then run the job out of memory.
  Advise(finding, inquiry, *cost,
         is_asked_for
             ? "remove the call to `gc.collect()`, or make it every few hundred steps"
             : "call `gc.freeze()` after set-up, and keep large data in arrays, not in many Python objects");
  return finding;
}

}  // namespace stallwatch
