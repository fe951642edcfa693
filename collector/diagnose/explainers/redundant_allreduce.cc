// redundant-allreduce: under gradient accumulation, DistributedDataParallel reduces the gradients after every
// micro-batch, although only the last reduction before an update is needed.
//
// The signal is the count of reductions that no update follows. Their share of the exposed communication is
// the loss. The detector must not flag a job that uses `no_sync()`, nor one whose extra reductions are hidden
// behind computing. On a GPU without kernel times the latter cannot be ruled out, so the finding is only a
// note.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/rank_text.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/peer_window.h"

namespace stallwatch {
namespace {

std::vector<Finding> DetectRedundantAllreduce(const Timeline& timeline) {
  const auto repeats = [](const Rank* rank) { return rank->history.window().repeated_gradient_syncs > 0; };
  if (std::ranges::none_of(timeline.CurrentRanks(), repeats)) return {};
  std::optional<PeerWindow> window = PeerWindow::OfCommunication(timeline);
  const bool is_measured = window.has_value();
  if (!window) window = PeerWindow::OfHosts(timeline);
  if (!window) return {};
  const StepAggregate& steps = window->ranks.front()->history.window();
  const uint64_t syncs = steps.Count(pb::COUNTER_GRADIENT_SYNCS);
  const double needless = std::min(1.0, Share(steps.repeated_gradient_syncs, syncs));
  const std::optional<Cost> cost = JudgePeerWait(timeline, *window, needless * window->exposed_ns);
  if (!cost) return {};

  Finding finding = LastingFinding(catalog::kRedundantAllreduce, *cost);
  finding.ranks = Numbers(window->ranks);
  finding.process = window->ranks.front()->process;
  finding.message = absl::StrFormat(
      "gradients are reduced %.0f times for each update, which wastes %s%s",
      Share(syncs, std::max<uint64_t>(SaturatingSub(syncs, steps.repeated_gradient_syncs), 1)),
      is_measured ? "" : "at most ", DescribeShareOfStep(steps, cost->lost_ns));
  finding.location = FirstPlace(TopLines(
      timeline.stacks(), steps, [](const SampleKey& key) { return IsSampleOf(key, pb::PHASE_BACKWARD); }));
  finding.notes.push_back(absl::StrFormat(
      "each step moves %s", FormatBytes(steps.PerStep(steps.Count(pb::COUNTER_COLLECTIVE_BYTES)))));
  finding.help = "run forward and backward of all but the last micro-batch under `with model.no_sync():`";
  if (is_measured) {
    Advise(finding, {timeline, *window->ranks.front()}, *cost, std::string(finding.help));
  } else {
    // The host's wait for the GPU may all be computing, which hides the reductions.
    finding.severity = Severity::kNote;
  }
  return {finding};
}

}  // namespace

constexpr FindingType catalog::kRedundantAllreduce = {
    .id = "redundant-allreduce",
    .meaning = "Gradients are reduced after every micro-batch, where once a step would do.",
    .rule =
        "A lasting slowness in DistributedDataParallel's reductions that no update follows. On a GPU without "
        "kernel times it is a note.",
    .fixes = "Run all but the last micro-batch under `model.no_sync()`.",
    .detectors = {{.pace = Pace::kDeliberate, .of_job = DetectRedundantAllreduce, .order = 290}},
    .explains = {{&kCommBound, Reach::kAnyRank},
                 {&kSlowBackward, Reach::kAnyRank},
                 {&kHostSync, Reach::kAnyRank}},
    .limits_scaling = true,
};

}  // namespace stallwatch
