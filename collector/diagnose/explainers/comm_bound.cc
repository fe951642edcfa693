#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/peer_window.h"
#include "collector/diagnose/rank_text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// All stages of a pipeline wait, for each other's computing and not for the link.
bool IsPipeline(const Rank* rank) {
  const StepAggregate& recent = rank->history.window();
  return rank->last_transfer_step > recent.first_step + recent.steps / 2;
}

// In a ring, each of n ranks sends (n - 1) / n of the data.
std::string DescribeScaling(const PeerWindow& window) {
  const double ranks = window.ranks.size();
  const double computing_ns = std::max(0.0, window.step_ns - window.exposed_ns);
  const double growth = ranks * ranks / ((ranks + 1) * (ranks - 1));
  const double next_step_ns =
      computing_ns + (window.exposed_ns + window.hidden_ns) * growth - window.hidden_ns;
  const double gain = Share((ranks + 1) * window.step_ns, ranks * next_step_ns) - 1;
  const char* const unit = window.source == PeerWindow::Source::kGloo ? "rank" : "GPU";
  return absl::StrFormat("%s do the work of %.1f, and another would %s %s",
                         FormatCount(window.ranks.size(), unit), ranks * computing_ns / window.step_ns,
                         gain >= 0 ? "add" : "take away", FormatPercent(std::abs(gain)));
}

}  // namespace

std::vector<Finding> DetectCommBound(const Timeline& timeline) {
  const std::optional<PeerWindow> window = PeerWindow::OfCommunication(timeline);
  if (!window || std::ranges::any_of(window->ranks, IsPipeline)) return {};
  const std::optional<Cost> cost = window->JudgeLoss(timeline, window->exposed_ns, window->MeanRunQueueNs());
  if (!cost) return {};

  const StepAggregate& steps = *cost->aggregate;
  Finding finding = LastingFinding(id::kCommBound, *cost);
  finding.ranks = Numbers(window->ranks);
  finding.process = window->ranks.front()->process;
  finding.message =
      "communication that no computing hides takes " + DescribeShareOfStep(steps, cost->lost_ns);
  finding.location = FirstPlace(TopLines(timeline.stacks(), steps, [](const SampleKey& key) {
    return IsTrainingSample(key) && key.wait == pb::WAIT_COLLECTIVE;
  }));
  if (const double bytes = steps.PerStep(steps.Count(pb::COUNTER_COLLECTIVE_BYTES)); bytes > 0) {
    finding.notes.push_back(absl::StrFormat(
        "each step moves %s in %s, at %s/s", FormatBytes(bytes),
        FormatCount(std::llround(steps.PerStep(steps.Count(pb::COUNTER_COLLECTIVES))), "collective"),
        FormatBytes(Share(bytes, Seconds(window->exposed_ns + window->hidden_ns)))));
  }
  if (!window->has_all_ranks) {
    finding.severity = Severity::kNote;
    finding.help =
        "this is a slow link, or a late rank that is not seen here; a report on all ranks tells which";
    return {finding};
  }
  finding.notes.push_back(DescribeScaling(*window));
  Advise(finding, {timeline, *window->ranks.front()}, *cost,
         window->source == PeerWindow::Source::kGloo
             ? "use larger batches, or accumulate under `no_sync()`, or compress gradients"
             : "see with NCCL_DEBUG=INFO whether the fast link is used; else use larger batches, or "
               "accumulate under "
               "`no_sync()`");
  return {finding};
}

}  // namespace stallwatch
