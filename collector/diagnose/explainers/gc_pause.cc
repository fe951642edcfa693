#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

std::optional<Finding> DetectGcPause(const RankView& view) {
  const auto judge = [&](const StepAggregate& aggregate) {
    const uint64_t paused_ns = aggregate.Count(pb::WAIT_GC);
    // A GPU works on through a pause for as long as the host would otherwise have waited for it.
    const uint64_t lost_ns =
        SaturatingSub(paused_ns, view.rank.groups.empty() ? aggregate.Count(pb::WAIT_GPU) : 0);
    return Judge(view, aggregate, {lost_ns, OutlierNs(aggregate, paused_ns, aggregate.gc_peaks)});
  };
  const std::optional<Cost> cost = judge(view.window());
  if (!cost) return std::nullopt;
  const StepAggregate& aggregate = *cost->aggregate;
  const std::vector<Line> lines = TopLines(view.stacks(), aggregate, [](const SampleKey& key) {
    return key.source == SampleKey::kWait && key.wait == pb::WAIT_GC;
  });
  Finding finding = LastingFinding(id::kGcPause, *cost);
  finding.message = "Python's garbage collector takes " + DescribeShareOfStep(aggregate, cost->lost_ns);
  finding.location = FirstPlace(lines);
  const bool is_asked_for =
      !lines.empty() && !view.stacks().FrameIndexes(lines.front().heaviest.stack).empty() &&
      absl::StrContains(
          view.stacks().FrameAt(view.stacks().FrameIndexes(lines.front().heaviest.stack).front()).source(),
          "collect(");
  finding.notes.push_back(
      absl::StrFormat("%s; the longest pause in a step was %s",
                      is_asked_for ? "that line asks for it" : "the objects that this line makes set it off",
                      FormatDuration(Seconds(aggregate.gc_peaks.first))));
  // Turning the collector off is no advice: cycles that hold tensors then run the job out of memory.
  Advise(finding, view, *cost,
         is_asked_for
             ? "remove the call to `gc.collect()`, or make it every few hundred steps"
             : "call `gc.freeze()` after set-up, and keep large data in arrays, not in many Python objects");
  return finding;
}

}  // namespace stallwatch
