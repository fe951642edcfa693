#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

using Slices = std::deque<StepHistory::Slice>;

constexpr uint64_t kMinEarlierSteps = 3;
constexpr double kShareOfUnusedGraph = 0.1;

// A machine that is suddenly crowded is not this step's doing.
bool ExceedsInOwnTime(const RankView& view, const Slices::const_iterator& step, uint64_t step_ns,
                      const StepAggregate& earlier, double usual_ns) {
  const uint64_t run_queue_ns = step->usage.run_queue_ns + view.rank.history.UsageAfter(step).run_queue_ns;
  const double usually_queued = std::min(1.0, Share(earlier.usage.run_queue_ns, earlier.usage.wall_ns));
  const double factor = view.thresholds().slow_step_factor;
  return step_ns >= factor * usual_ns &&
         SaturatingSub(step_ns, run_queue_ns) >= factor * usual_ns * (1 - usually_queued);
}

// The mean counts too, so that steps of very uneven length are not each reported.
double UsualStepNs(Slices::const_iterator begin, Slices::const_iterator end, const StepAggregate& sum) {
  std::vector<double> lengths;
  std::for_each(begin, end,
                [&](const StepAggregate& slice) { lengths.push_back(slice.PerStep(slice.TrainingNs())); });
  const auto median = lengths.begin() + lengths.size() / 2;
  std::ranges::nth_element(lengths, median);
  return std::max(*median, sum.PerStep(sum.TrainingNs()));
}

Finding Describe(const RankView& view, const StepAggregate& step, const StepAggregate& earlier,
                 double usual_ns) {
  const auto growth = [&](pb::Phase phase) {
    const bool trains = IsTraining(phase);
    return trains ? step.phase_ns[phase] - earlier.PerStep(earlier.phase_ns[phase]) : 0;
  };
  const pb::Phase phase = std::ranges::max(kPhases, {}, growth);
  const bool in_workers = phase == pb::PHASE_DATA && view.rank.loader && view.rank.loader->workers() > 0;
  std::vector<Line> lines = TopLines(view.stacks(), step, [&](const SampleKey& key) {
    return in_workers && key.source == SampleKey::kWorkerSample &&
           (view.stacks().Activities(key.stack) & kFetching) != 0;
  });
  if (lines.empty()) lines = TopLines(view.stacks(), step, IsTrainingSample);
  const bool saves =
      !lines.empty() && (view.stacks().Activities(lines.front().heaviest.stack) & kSaving) != 0;

  Finding finding{
      .id = id::kSlowStep,
      .kind = Finding::Kind::kEvent,
      .severity = saves ? Severity::kNote : Severity::kWarning,
      .first_step = step.last_step,
      .last_step = step.last_step,
      .lost_s = Seconds(step.TrainingNs() - usual_ns),
      .phase = phase,
      .message = absl::StrFormat(
          "one step took %s, %s the usual %s; %s of it was %s", FormatDuration(Seconds(step.TrainingNs())),
          FormatFactor(step.TrainingNs() / usual_ns), FormatDuration(Seconds(usual_ns)),
          FormatPercent(Share(step.phase_ns[phase], step.TrainingNs())),
          phase == pb::PHASE_OTHER ? "outside the four phases" : PhaseName(phase)),
      .location = FirstPlace(lines),
      .help = saves ? "this is a checkpoint; if it comes often, save less, or save in the background"
                    : "see what was different in that step: its batch, or a branch that is rarely taken"};
  // Forward built a large graph, which backward did not go through.
  if (phase == pb::PHASE_FORWARD && step.Count(pb::COUNTER_LARGE_GRAPHS) > 0 &&
      growth(pb::PHASE_BACKWARD) < kShareOfUnusedGraph * growth(phase)) {
    finding.severity = Severity::kNote;
    finding.help = "this looks like validation; under `torch.no_grad()` it would take less time and memory";
  }
  if (finding.location) finding.subject = view.timeline.Place(*finding.location);
  if (const double usual = earlier.PerStep(earlier.backward_passes); step.backward_passes > 2 * usual) {
    finding.notes.push_back(absl::StrFormat("it went backward %s, where a step usually does %.0f",
                                            FormatCount(step.backward_passes, "time"), usual));
  }
  if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty()) {
    const SampleKey& key = lines.front().heaviest;
    finding.notes.push_back(absl::StrFormat(
        "it mostly %s: %s",
        DescribeWait(static_cast<pb::WaitKind>(key.wait), static_cast<pb::ThreadState>(key.state)), shares));
  }
  return finding;
}

}  // namespace

std::optional<Finding> DetectSlowStep(const RankView& view) {
  const Slices& recent = view.rank.history.recent();
  for (auto step = recent.end(); step != recent.begin();) {
    --step;
    const uint64_t step_ns = SaturatingSub(step->TrainingNs(), PeerWaitNs(view.rank, *step));
    if (step->steps != 1 || step->is_epoch_edge || Seconds(step_ns) < view.thresholds().slow_step_s) continue;
    // Without their evidence, which is the costly part of a sum.
    StepAggregate earlier;
    std::for_each(recent.begin(), step, [&](const StepAggregate& slice) {
      earlier.steps += slice.steps;
      earlier.backward_passes += slice.backward_passes;
      earlier.usage.Add(slice.usage);
      AddTimes(earlier.phase_ns, slice.phase_ns);
    });
    if (earlier.steps < kMinEarlierSteps) break;
    const double usual_ns = UsualStepNs(recent.begin(), step, earlier);
    if (usual_ns > 0 && ExceedsInOwnTime(view, step, step_ns, earlier, usual_ns))
      return Describe(view, *step, earlier, usual_ns);
  }
  return std::nullopt;
}

}  // namespace stallwatch
