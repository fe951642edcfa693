// gc-pause: Python's garbage collector takes much of each step.
//
// The shim times every collection through `gc.callbacks`, and records the line that set it off. The advice
// differs for a line that calls `gc.collect()` and one that merely makes many objects. The detector must not
// flag one or two long collections, nor pauses during which the GPU has queued work to do.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

bool CallsCollect(const Stacks& stacks, uint64_t stack) {
  const std::span<const uint32_t> frames = stacks.FrameIndexes(stack);
  return !frames.empty() && absl::StrContains(stacks.FrameAt(frames.front()).source(), "collect(");
}

std::optional<Finding> DetectGcPause(const RankView& view) {
  const StepAggregate& window = view.window();
  const uint64_t paused_ns = window.Count(pb::WAIT_GC);
  // A GPU works on through a pause for as long as the host would otherwise have waited for it. In a process
  // group, that wait may be for other ranks instead, so it excuses nothing.
  const uint64_t lost_ns =
      SaturatingSub(paused_ns, view.rank.groups.empty() ? window.Count(pb::WAIT_GPU) : 0);
  const std::optional<Cost> cost =
      Judge(view, window, {lost_ns, OutlierNs(window, paused_ns, window.gc_peaks)});
  if (!cost) return std::nullopt;
  const std::vector<Line> lines = TopLines(view.stacks(), window, [](const SampleKey& key) {
    return key.source == SampleKey::kWait && key.wait == pb::WAIT_GC;
  });
  Finding finding = LastingFinding(catalog::kGcPause, *cost);
  finding.message = "Python's garbage collector takes " + DescribeShareOfStep(window, cost->lost_ns);
  finding.location = FirstPlace(lines);
  const bool is_asked_for = !lines.empty() && CallsCollect(view.stacks(), lines.front().heaviest.stack);
  finding.notes.push_back(
      absl::StrFormat("%s; the longest pause in a step was %s",
                      is_asked_for ? "that line asks for it" : "the objects that this line makes set it off",
                      FormatDuration(Seconds(window.gc_peaks.first))));
  // The help never suggests `gc.disable()`: cycles that hold tensors would then run the job out of memory.
  Advise(finding, view, *cost,
         is_asked_for
             ? "remove the call to `gc.collect()`, or make it every few hundred steps"
             : "call `gc.freeze()` after set-up, and keep large data in arrays, not in many Python objects");
  return finding;
}

}  // namespace

constexpr FindingType catalog::kGcPause = {
    .id = "gc-pause",
    .meaning = "Python's garbage collector takes much of the time.",
    .rule = "A lasting slowness in collections, timed by `gc.callbacks`.",
    .fixes =
        "Remove `gc.collect()` from the loop. Call `gc.freeze()` after set-up, and keep large data in "
        "arrays. Do not turn the collector off: cycles that hold tensors then use up memory.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectGcPause, .order = 160}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
