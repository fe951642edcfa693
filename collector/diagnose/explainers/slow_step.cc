// slow-step: a single step took many times as long as the steps before it, and then finished.
//
// The detector compares each recent step with the earlier ones, and reports the latest that stands out, with
// the phase and the lines that took the time. It must not flag the first step, compiling, validation or the
// start of an epoch, nor time spent waiting for other ranks, for a core or for the GPU to finish earlier
// steps, nor a job whose steps are always very uneven, nor a step that only has a larger batch. A checkpoint,
// and what looks like validation without `no_grad`, get only a note.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/late_batch.h"
#include "collector/ledger/host_charges.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

using Slices = std::deque<StepHistory::Slice>;

// Fewer steps do not show what is usual.
constexpr uint64_t kMinEarlierSteps = 3;
// If backward grew by less than this share of forward's growth, it did not go through the extra graph.
constexpr double kMaxBackwardGrowthOfValidation = 0.1;
// A larger batch makes both passes longer, each by at least this share of the growth, and its time is math.
constexpr double kMinPassShareOfLargerBatch = 0.15;
constexpr double kMinMathShareOfLargerBatch = 0.7;

// Batches that are grouped by length differ many times over in their work, and that is no fault.
bool HasLargerBatch(const RankView& view, const StepAggregate& step, const StepAggregate& earlier) {
  const auto growth = [&](pb::Phase phase) {
    return step.phase_ns[phase] - earlier.PerStep(earlier.phase_ns[phase]);
  };
  const double all_ns = step.NsWithoutRollouts() - earlier.PerStep(earlier.NsWithoutRollouts());
  const bool backward_grew =
      view.rank.history.runs_inference() || growth(pb::PHASE_BACKWARD) >= kMinPassShareOfLargerBatch * all_ns;
  if (!backward_grew || growth(pb::PHASE_FORWARD) < kMinPassShareOfLargerBatch * all_ns ||
      step.backward_passes > 2 * earlier.PerStep(earlier.backward_passes))
    return false;
  const AccountTimes times = ChargeHost(view, step).ByAccount();
  return Share(times[Account::kMath] + times[Account::kOverhead],
               SaturatingSub(step.TrainingNs(), times[Account::kCore])) >= kMinMathShareOfLargerBatch;
}

// Returns whether the step is slow even without its waits for a core, since a machine that is suddenly
// crowded is not the fault of the step.
bool ExceedsInOwnTime(const RankView& view, const Slices::const_iterator& step, uint64_t step_ns,
                      const StepAggregate& earlier, double usual_ns) {
  const uint64_t run_queue_ns = step->usage.run_queue_ns + view.rank.history.UsageAfter(step).run_queue_ns;
  const double usually_queued = std::min(1.0, Share(earlier.usage.run_queue_ns, earlier.usage.wall_ns));
  const double factor = view.thresholds().slow_step_factor;
  return step_ns >= factor * usual_ns &&
         SaturatingSub(step_ns, run_queue_ns) >= factor * usual_ns * (1 - usually_queued);
}

// Returns the larger of the median and the mean, so that steps of very uneven length are not each reported.
double UsualStepNs(Slices::const_iterator begin, Slices::const_iterator end, const StepAggregate& sum) {
  std::vector<double> lengths;
  std::for_each(begin, end, [&](const StepAggregate& slice) {
    lengths.push_back(slice.PerStep(slice.NsWithoutRollouts()));
  });
  const auto median = lengths.begin() + lengths.size() / 2;
  std::ranges::nth_element(lengths, median);
  return std::max(*median, sum.PerStep(SaturatingSub(sum.PacedNs(), sum.phase_ns[pb::PHASE_ROLLOUT])));
}

// Returns the part of the step's time that went by while the GPU worked off the steps before it.
uint64_t EarlierStepsNs(const Slices& recent, const Slices::const_iterator& step) {
  if (step == recent.begin()) return 0;
  uint64_t unsynced = 0;
  for (auto earlier = step;
       earlier != recent.begin() && earlier[-1].Count(pb::COUNTER_SYNCS) < earlier[-1].steps;) {
    --earlier;
    unsynced += earlier->steps;
    if (earlier->Count(pb::COUNTER_SYNCS) > 0) break;
  }
  // Where the GPU's lag is not known, a wait for the GPU is shared by all steps since the last one.
  const uint64_t waited_ns = step->Count(pb::WAIT_GPU);
  return step[-1].lag_ns > 0 ? step[-1].lag_ns : waited_ns - waited_ns / (unsynced + 1);
}

Finding DescribeSlowStep(const RankView& view, const StepAggregate& step, const StepAggregate& earlier,
                         double usual_ns) {
  const auto growth = [&](pb::Phase phase) {
    const bool trains = IsTraining(phase) && phase != pb::PHASE_ROLLOUT;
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
      .id = catalog::kSlowStep.id,
      .kind = Finding::Kind::kEvent,
      .severity = saves ? Severity::kNote : Severity::kWarning,
      .first_step = step.last_step,
      .last_step = step.last_step,
      .lost_s = Seconds(step.TrainingNs() - usual_ns),
      .phase = phase,
      .message = absl::StrFormat("step %s took %s, %s the usual; %s of it was %s",
                                 FormatCount(step.last_step), FormatDuration(Seconds(step.TrainingNs())),
                                 FormatFactor(step.TrainingNs() / usual_ns),
                                 FormatPercent(Share(step.phase_ns[phase], step.TrainingNs())),
                                 phase == pb::PHASE_OTHER ? "in the loop's own code" : PhaseName(phase)),
      .location = FirstPlace(lines),
      .help = saves ? "this is a checkpoint; if it comes often, save less, or save in the background"
                    : "see what was different in that step: its batch, or a branch that is rarely taken"};
  // Forward built a large graph, which backward did not go through.
  if (phase == pb::PHASE_FORWARD && step.Count(pb::COUNTER_LARGE_GRAPHS) > 0 &&
      growth(pb::PHASE_BACKWARD) < kMaxBackwardGrowthOfValidation * growth(phase)) {
    finding.severity = Severity::kNote;
    finding.help = "this looks like validation; under `torch.no_grad()` it would take less time and memory";
  }
  if (finding.location) {
    finding.subject = phase == pb::PHASE_DATA ? SubjectOfSlowBatch(view, *finding.location)
                                              : view.timeline.Place(*finding.location);
  }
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

std::optional<Finding> DetectSlowStep(const RankView& view) {
  const Slices& recent = view.rank.history.recent();
  for (auto step = recent.end(); step != recent.begin();) {
    --step;
    if (step->steps != 1 || step->is_epoch_edge ||
        Seconds(step->TrainingNs()) < view.thresholds().slow_step_s)
      continue;
    const uint64_t step_ns = SaturatingSub(
        step->NsWithoutRollouts(), std::max(PeerWaitNs(view.rank, *step), EarlierStepsNs(recent, step)));
    if (Seconds(step_ns) < view.thresholds().slow_step_s) continue;
    // StepAggregate::Add would also merge the samples, which is costly and not needed here.
    StepAggregate earlier;
    std::for_each(recent.begin(), step, [&](const StepAggregate& slice) {
      earlier.steps += slice.steps;
      earlier.backward_passes += slice.backward_passes;
      earlier.usage.Add(slice.usage);
      earlier.gpu.Add(slice.gpu);
      AddTimes(earlier.phase_ns, slice.phase_ns);
    });
    if (earlier.steps < kMinEarlierSteps) break;
    const double usual_ns = UsualStepNs(recent.begin(), step, earlier);
    if (usual_ns > 0 && ExceedsInOwnTime(view, step, step_ns, earlier, usual_ns) &&
        !HasLargerBatch(view, *step, earlier))
      return DescribeSlowStep(view, *step, earlier, usual_ns);
  }
  return std::nullopt;
}

}  // namespace

constexpr FindingType catalog::kSlowStep = {
    .id = "slow-step",
    .meaning = "One step took far longer than the others, but it worked.",
    .rule =
        "It took over 1 s (`STALLWATCH_SLOW_STEP`) and 5 times (`STALLWATCH_SLOW_STEP_FACTOR`) both the "
        "median and the mean of the steps before it. The first step, compiling, validation and the start of "
        "an epoch do not count, nor does a step whose math is longer in both forward and backward, as with a "
        "larger batch. A checkpoint is a note, as is a large graph that backward does not go through.",
    .fixes = "Look at the lines that the alert gives, and at that step's batch.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectSlowStep, .order = 120}},
    .is_symptom = true,
    .names_its_step = true,
};

}  // namespace stallwatch
