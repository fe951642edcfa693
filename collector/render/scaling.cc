#include "collector/render/scaling.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/render/step_changes.h"
#include "collector/render/throughput.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

constexpr double kGoodScaling = 0.8;

size_t WorldSize(const RunData& run) {
  return std::max<size_t>(run.focus()->info.world_size(), run.timeline().CurrentRanks().size());
}

// Returns the time that each step of `run` loses to communication. With kernel times, that is the
// communication that no computing hides. Without them, it is how much longer the ranks wait than in the
// smaller run, `alone`.
double PeerSeconds(const RunData& run, const RunData& alone) {
  const GpuTotals& gpu = run.focus()->gpu.whole;
  if (gpu.comm_ns > 0) return Seconds(Share(gpu.exposed_comm_ns, gpu.steps));
  const auto waits_s = [](const Rank& rank) {
    const StepAggregate& steps = TypicalSteps(rank);
    return Seconds(steps.PerStep(steps.Count(pb::WAIT_COLLECTIVE) + steps.Count(pb::WAIT_NCCL) +
                                 steps.Count(pb::WAIT_GPU)));
  };
  // The rank that waits least waits for the link, and not for a late peer.
  return std::max(
      0.0, waits_s(*std::ranges::min(run.ranks(), {}, [&](const Rank* rank) { return waits_s(*rank); })) -
               waits_s(*alone.focus()));
}

// Returns a line for each cause that makes the steps of `many` longer than those of `few`, the largest first.
std::vector<std::string> ScalingLosses(const RunData& few, const RunData& many) {
  const auto own_s = [](const RunData& run, pb::Phase phase) {
    const StepAggregate& steps = TypicalSteps(*run.focus());
    return Seconds(steps.PerStep(OwnNs(steps, phase)));
  };
  const auto grown_s = [&](pb::Phase phase) { return own_s(many, phase) - own_s(few, phase); };
  const StepAggregate& steps = TypicalSteps(*many.focus());
  const double bytes = steps.PerStep(steps.Count(pb::COUNTER_COLLECTIVE_BYTES));
  std::vector<std::pair<double, std::string>> losses = {
      {PeerSeconds(many, few),
       absl::StrFormat(
           "communication%s: use larger batches, accumulate under `no_sync`, or use a faster link",
           bytes > 0 ? " of " + FormatBytes(bytes) : "")},
      {grown_s(pb::PHASE_DATA),
       "longer waits for batches: the ranks share the cores and disks that make them"},
      {grown_s(pb::PHASE_ROLLOUT), "longer rollouts: the ranks may share the cores that run them"},
      {grown_s(pb::PHASE_FORWARD) + grown_s(pb::PHASE_BACKWARD) + grown_s(pb::PHASE_OPTIMIZER),
       "slower forward, backward and optimizer: ranks may share cores or a GPU, and gradients are copied "
       "into buckets"},
      {grown_s(pb::PHASE_OTHER), "more work in the loop's own code"}};
  std::ranges::stable_sort(losses, std::greater());
  std::vector<std::string> lines;
  for (const auto& [seconds, cause] : losses) {
    if (seconds < kMinSampledChange * steps.StepSeconds()) break;
    lines.push_back(absl::StrFormat("%s of each step (%s) is %s", FormatFineDuration(seconds),
                                    FormatPercent(Share(seconds, steps.StepSeconds())), cause));
  }
  return lines;
}

}  // namespace

Section ScalingSection(const RunData& before, const RunData& after) {
  if (WorldSize(before) == WorldSize(after)) return {};
  const bool grew = WorldSize(before) < WorldSize(after);
  const RunData& few = grew ? before : after;
  const RunData& many = grew ? after : before;
  const double ideal = Share(WorldSize(many), WorldSize(few));
  const double pace =
      Share(TypicalSteps(*few.focus()).StepSeconds(), TypicalSteps(*many.focus()).StepSeconds());
  Section section{absl::StrFormat("From %s to %d", FormatCount(WorldSize(few), "rank"), WorldSize(many))};
  const StepWork of_few = WorkOfMeanRank(few);
  const StepWork of_many = WorkOfMeanRank(many);
  const double batch_factor =
      of_few.samples_vary || of_many.samples_vary ? 0 : Share(of_many.samples, of_few.samples);
  section.lines.push_back(
      batch_factor > 0
          ? absl::StrFormat(
                "%.2fx the samples a second of an ideal %.2fx, if each rank has samples of its own",
                ideal * pace * batch_factor, ideal)
          : absl::StrFormat(
                "%.2fx the samples a second of an ideal %.2fx, if each rank's batch is as large as "
                "before; %.2fx if they split one batch",
                ideal * pace, ideal, pace));

  const std::optional<double> few_epoch_s = EpochSeconds(*few.focus(), TypicalSteps(*few.focus()));
  const std::optional<double> many_epoch_s = EpochSeconds(*many.focus(), TypicalSteps(*many.focus()));
  if (few_epoch_s && many_epoch_s) {
    section.lines.push_back(absl::StrFormat("an epoch takes %s in place of %s", FormatDuration(*many_epoch_s),
                                            FormatDuration(*few_epoch_s)));
    if (few.focus()->loader->batches() == many.focus()->loader->batches()) {
      section.lines.push_back(
          absl::StrFormat("each rank still takes %s batches an epoch: unless they are smaller, all ranks "
                          "read the same data; use a `DistributedSampler`",
                          FormatCount(many.focus()->loader->batches())));
    }
  }
  for (const Finding& finding : many.findings()) {
    if (TypeOf(finding).limits_scaling) {
      section.lines.push_back(finding.id + ": " + finding.message);
    }
  }
  if (pace >= kGoodScaling) return section;
  for (const std::string& line : ScalingLosses(few, many)) section.lines.push_back(line);
  return section;
}

}  // namespace stallwatch
