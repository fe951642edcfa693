#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/peer_window.h"
#include "collector/diagnose/rank_text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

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
  const std::optional<Cost> cost = window->JudgeLoss(timeline, needless * window->exposed_ns);
  if (!cost) return {};

  Finding finding = LastingFinding(id::kRedundantAllreduce, *cost);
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

}  // namespace stallwatch
