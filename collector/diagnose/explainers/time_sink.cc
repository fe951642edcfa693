// time-sink: the ledger holds much avoidable time in one place, or in three, and no other finding explains
// it.
//
// This detector knows no kind of fault. It reports whatever the sums show, in any phase, with the line and
// the kind of time. It must not flag overhead that is spread over a whole small model, the bookkeeping of a
// loop or a framework, one or two slow steps, or time that a busy GPU hides. Rollouts and a long start-up may
// be meant, and get a note. Validation is left to long_validation.cc.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <numeric>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/long_set_up.h"
#include "collector/diagnose/support/sink_text.h"
#include "collector/ledger/host_charges.h"
#include "collector/ledger/operator_lines.h"
#include "collector/ledger/verdict.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

constexpr size_t kSeveralSinks = 3;
// One of several sinks must have this part of the share at which it would be a warning alone.
constexpr double kMinPartOfSeveral = 0.25;
// The steps before a profile warm the caches up, and show that the job is more than a test.
constexpr uint64_t kMinStepsToProfile = 2;
constexpr uint64_t kMinTimeToProfile = 300 * kMillisecond;
constexpr uint64_t kMaxStepsToAwaitProfile = 8;
constexpr uint64_t kMaxWaitForProfileNs = 4 * kSecond;
// One sink is named as the cause of a long rollout if it takes this share of it.
constexpr double kMinSinkShareOfRollouts = 0.3;

struct JudgedSink {
  Sink sink;
  double share;  // without outliers, and without the time in which the thread had no core
};

// These accounts have explainers that judge all of their time, so they are only ever one of several causes.
bool HasOwnExplainer(Account account) { return account == Account::kData || account == Account::kGc; }

uint64_t ExcusedNs(const StepAggregate& steps, const Sink& sink) {
  const PhaseTimes times = Ledger{sink.entries}.ByPhase();
  uint64_t ns = 0;
  for (const pb::Phase phase : kPhases) ns += std::min(times[phase], OutlierNs(steps, phase));
  return ns;
}

// Returns the largest sinks that no explainer claims, by their share.
std::vector<JudgedSink> UnclaimedSinks(const RankView& view, const StepAggregate& steps) {
  const Ledger ledger = SteadyLedger(view, steps);
  uint64_t own_ns = 0;
  uint64_t avoidable_ns = 0;
  for (const LedgerEntry& entry : ledger.entries) {
    if (!IsTraining(entry.phase) || entry.account == Account::kCore) continue;
    own_ns += entry.ns;
    if (entry.account != Account::kMath && entry.account != Account::kUnknown) avoidable_ns += entry.ns;
  }
  const double limit = view.thresholds().warning_share;
  if (Share(avoidable_ns, own_ns) < limit) return {};
  const std::vector<const FindingType*> claimants = Claimants(view);
  const auto is_unclaimed = [&](const KindOfTime& time) {
    const auto claims = [&](const FindingType* type) { return type->claims(time); };
    return IsPartOfUpdate(time.phase) &&
           (HasOwnExplainer(time.account) || std::ranges::none_of(claimants, claims));
  };
  std::vector<JudgedSink> judged;
  for (Sink& sink : FindSinks(view, ledger, is_unclaimed)) {
    if (Share(sink.ns, own_ns) < kMinPartOfSeveral * limit) break;
    const uint64_t excused_ns = ExcusedNs(steps, sink);
    const double share = Share(sink.ns - excused_ns, SaturatingSub(own_ns, excused_ns));
    if (share < kMinPartOfSeveral * limit || !StandsOut(sink, share, steps)) continue;
    if (!HasOwnExplainer(sink.account) || share < limit) judged.push_back({std::move(sink), share});
  }
  std::ranges::stable_sort(judged, std::ranges::greater(), &JudgedSink::share);
  judged.resize(std::min(judged.size(), kSeveralSinks));
  return judged;
}

std::string DescribeBriefly(const RankView& view, const StepAggregate& steps, const Sink& sink) {
  const std::optional<pb::Frame> place = PlaceOfSink(view, sink);
  return absl::StrFormat(
      "%s%s takes %s%s", NameSink(view, sink), HasOwnExplainer(sink.account) ? "" : " " + WhereInStep(sink),
      DescribeShareOfStep(steps, sink.ns), place ? ", at " + DescribeLine(view.timeline, *place) : "");
}

// A server may use a loader too, for each request, but then waits outside the loop over it.
bool IsInLoopOverDataSet(const RankView& view, const Sink& sink) {
  if (!view.rank.loader || view.rank.loader->batches() == 0) return false;
  const Stacks& stacks = view.stacks();
  for (const uint32_t fetching : stacks.FrameIndexes(view.rank.loader->stack())) {
    for (const uint32_t waiting : stacks.FrameIndexes(sink.stack)) {
      if (stacks.FunctionAt(fetching) == stacks.FunctionAt(waiting) &&
          std::ranges::count(stacks.FrameAt(waiting).loops(), stacks.FrameAt(fetching).line()) > 0)
        return true;
    }
  }
  return false;
}

// A server waits between its calls of the model, and so does a loop that follows a camera.
bool MayAwaitRequests(const RankView& view, const Sink& sink) {
  const LibraryWork* const work = MainLibraryWork(view.stacks(), sink.entries).work;
  if (IsInLoopOverDataSet(view, sink) || (work != nullptr && !work->serves_others)) return false;
  return view.rank.history.runs_inference() && !sink.Computes() && sink.account != Account::kGil &&
         (view.stacks().Activities(sink.stack) & (kInModule | kSaving)) == 0;
}

Finding ReportOneSink(const RankView& view, const StepAggregate& steps,
                      const std::vector<JudgedSink>& sinks) {
  const auto [sink, rest] = SplitByFix(view.stacks(), sinks.front().sink);
  const Cost cost{&steps, sinks.front().sink.ns, Severity::kWarning};
  Finding finding = LastingFinding(catalog::kTimeSink, cost);
  finding.phase = sink.phase;
  finding.unclaimed = KindOf(view, sink);
  finding.message =
      absl::StrFormat("%s %s takes %s", NameSink(view, sink),
                      MayAwaitRequests(view, sink) ? "between calls of the model" : WhereInStep(sink),
                      DescribeShareOfStep(steps, sink.ns));
  // On a busy machine, code that no longer runs does not wait for a core either.
  const double slowness = sink.Computes() ? HostSlowness(steps) : 1;
  Advise(finding, view, cost, DescribeSink(finding, view, sink),
         GainOfRemovingNs(view, cost, ClampToU64(slowness * (sink.ns + sink.caused_ns))));
  if (MayAwaitRequests(view, sink)) {
    finding.severity = Severity::kNote;
    finding.speedup = 0;
    finding.help =
        "if that line waits for requests or keeps a rate, this is as it should be; else move it to another "
        "thread";
  }
  // Ranks may lose their time in different places, and each place is a finding.
  if (finding.location) finding.subject = finding.location->file() + " " + finding.location->function();
  if (Share(rest.ns, steps.TrainingNs()) >= kMinPartOfSeveral * view.thresholds().warning_share)
    finding.notes.push_back("besides, " + DescribeBriefly(view, steps, rest));
  for (const JudgedSink& other : std::span(sinks).subspan(1)) {
    if (other.share >= view.thresholds().warning_share)
      finding.notes.push_back("besides, " + DescribeBriefly(view, steps, other.sink));
  }
  return finding;
}

// Any recurrence has small operators between its products, and on a CPU most have no fused kernel to move to:
// `nn.GRU` is no faster there than a loop over `nn.GRUCell`.
bool IsLoopThatMostlyComputes(const JudgedSink& each) { return each.sink.repeated_math_ns > 0; }

Finding ReportComputingLoop(const RankView& view, const StepAggregate& steps, const JudgedSink& loop) {
  Finding finding = ReportOneSink(view, steps, {loop});
  finding.severity = Severity::kNote;
  finding.speedup = 0;
  finding.notes.push_back("the loop's large operators take " +
                          DescribeShareOfStep(steps, loop.sink.repeated_math_ns));
  finding.help =
      "if its turns do not depend on each other, run them as one batch; else there is little to win";
  return finding;
}

Finding ReportSeveralSinks(const RankView& view, const StepAggregate& steps,
                           const std::vector<JudgedSink>& sinks) {
  Cost cost{&steps, 0, Severity::kWarning};
  for (const JudgedSink& each : sinks) cost.lost_ns += each.sink.ns;
  Finding finding = LastingFinding(catalog::kTimeSink, cost);
  finding.subject = "several";
  finding.message =
      absl::StrFormat("%s that are each small take %s together", FormatCount(sinks.size(), "cause"),
                      DescribeShareOfStep(steps, cost.lost_ns));
  finding.location = PlaceOfSink(view, sinks.front().sink);
  for (const JudgedSink& each : sinks) finding.notes.push_back(DescribeBriefly(view, steps, each.sink));
  Advise(finding, view, cost, "do each of them less often, or beside the training and not in its way");
  return finding;
}

// Until a step has been profiled, a line's dispatching cannot be told from its Python. Some jobs cannot be
// profiled.
bool AwaitsProfile(const RankView& view, const Sink& sink) {
  const StepAggregate& steady = view.rank.history.steady();
  const bool may_come = steady.steps < kMaxStepsToAwaitProfile || steady.TrainingNs() < kMaxWaitForProfileNs;
  return sink.account == Account::kPython && view.rank.profiles == 0 && may_come && !view.rank.exit;
}

std::optional<Finding> JudgeSinks(const RankView& view, const StepAggregate& steps) {
  if (!IsLongEnough(steps)) return std::nullopt;
  std::vector<JudgedSink> sinks = UnclaimedSinks(view, steps);
  if (sinks.empty() || AwaitsProfile(view, sinks.front().sink)) return std::nullopt;
  const double limit = view.thresholds().warning_share;
  const JudgedSink largest = sinks.front();
  std::erase_if(sinks, IsLoopThatMostlyComputes);
  if (!sinks.empty() && sinks.front().share >= limit) return ReportOneSink(view, steps, sinks);
  const double together = std::accumulate(
      sinks.begin(), sinks.end(), 0.0, [](double sum, const JudgedSink& each) { return sum + each.share; });
  if (together >= kFactorOfSeveralCauses * limit) return ReportSeveralSinks(view, steps, sinks);
  if (largest.share >= limit) return ReportComputingLoop(view, steps, largest);
  return std::nullopt;
}

std::optional<Finding> DetectTimeSink(const RankView& view) {
  if (std::optional<Finding> finding = JudgeSinks(view, view.window())) return finding;
  // A window may fall between two long pauses, or excuse them as outliers.
  const StepAggregate& steady = view.rank.history.steady();
  const auto pauses = [&](pb::Phase phase) { return IsPartOfUpdate(phase) && HasLongPauses(steady, phase); };
  // Each new start empties the window, and a short stage is over before it can be reported.
  const bool has_had_stages = view.rank.exit && view.rank.history.starts() > 1;
  return has_had_stages || std::ranges::any_of(kPhases, pauses) ? JudgeSinks(view, steady) : std::nullopt;
}

std::optional<Finding> DetectLongRollouts(const RankView& view) {
  const StepAggregate& steady = view.rank.history.steady();
  const uint64_t rollout_ns = steady.phase_ns[pb::PHASE_ROLLOUT];
  if (!IsLongEnough(steady) || Share(rollout_ns, steady.TrainingNs()) < view.thresholds().warning_share)
    return std::nullopt;
  const Cost cost{&steady, rollout_ns, Severity::kNote};
  Finding finding = LastingFinding(catalog::kTimeSink, cost);
  finding.subject = "rollouts";
  finding.phase = pb::PHASE_ROLLOUT;
  finding.message = "collecting experience or generating takes " + DescribeShareOfStep(steady, rollout_ns);
  const Ledger ledger = SteadyLedger(view, steady);
  const std::vector<Sink> sinks = FindSinks(view, ledger, pb::PHASE_ROLLOUT);
  if (sinks.empty() || Share(sinks.front().ns, rollout_ns) < kMinSinkShareOfRollouts) {
    finding.location = PlaceThatCallsModel(view.stacks(), ledger, pb::PHASE_ROLLOUT);
    finding.help = "if that is more than you meant, collect for more environments or prompts in each call";
    return finding;
  }
  const Sink sink = SplitByFix(view.stacks(), sinks.front()).first;
  finding.notes.push_back(
      absl::StrFormat("%s of that is %s", FormatPercent(Share(sink.ns, rollout_ns)), NameSink(view, sink)));
  DescribeSink(finding, view, sink);
  Advise(finding, view, cost,
         "make that line cheaper, or run several environments at once in other processes", sink.ns);
  return finding;
}

bool HasRunLongEnoughToProfile(const RankView& view) {
  return view.window().steps >= kMinStepsToProfile && view.window().TrainingNs() >= kMinTimeToProfile;
}

// A profile is renewed only while much of the time is Python or overhead, since it is what tells those two
// apart.
bool HasMuchOutsideKernels(const RankView& view) {
  const AccountTimes times = SteadyLedger(view, view.window()).ByAccount();
  return Share(times[Account::kPython] + times[Account::kOverhead] + times[Account::kUnknown],
               Total(view.window().phase_ns)) >= view.thresholds().warning_share;
}

bool WantsStepProfile(const RankView& view) {
  if (view.rank.history.runs_inference() || !HasRunLongEnoughToProfile(view)) return false;
  return !view.rank.node_profile || HasMuchOutsideKernels(view);
}

bool WantsCallProfile(const RankView& view) {
  const Rank& rank = view.rank;
  if (rank.history.runs_inference())
    return HasRunLongEnoughToProfile(view) && (!rank.call_profile || HasMuchOutsideKernels(view));
  return rank.pulse.phase() == pb::PHASE_EVAL && !rank.call_profile;
}

}  // namespace

constexpr FindingType catalog::kTimeSink = {
    .id = "time-sink",
    .meaning = "Much time goes into something other than tensor math, and no other finding explains it.",
    .rule =
        "A fifth of the time is Python, a loop of tiny operators or a wait in one function, or a third of it "
        "is in three such places, the loader and the garbage collector included. Computing for under 1 ms a "
        "step, or under 20 ms in a library's own code, must take half of the step. It is a note where "
        "a loop on a CPU spends two thirds of its time in large operators, where "
        "inference waits between its calls outside a loop over a data set, where rollouts take a fifth of "
        "the time, or where one function takes a fifth of the run outside the steps: for 3 s if it is your "
        "own Python, and else for a minute.",
    .fixes =
        "The alert gives the line and the kind of time. Replace loops with operations on whole tensors, "
        "compute things once beforehand, and move waits to a background thread. Move a thread that holds the "
        "GIL to another process.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectTimeSink},
                  {.pace = Pace::kDeliberate, .of_rank = DetectLongRollouts},
                  {.pace = Pace::kDeliberate, .of_rank = DetectLongSetUp}},
    .evidence = {{Evidence::kStepProfile, WantsStepProfile}, {Evidence::kCallProfile, WantsCallProfile}},
    .can_make_rank_late = true,
    .is_unclaimed_time = true,
};

}  // namespace stallwatch
