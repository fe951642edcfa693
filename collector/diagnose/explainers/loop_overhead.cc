// loop-overhead: logging, saving, metrics or a hand-written loader take much of each step.
//
// The signal is the time in the phase `other`, together with sleeps and I/O that fall in forward but
// outside any module. Samples give the line and the kind of wait. The detector must not flag gradient
// clipping, a hand-written update or a moving average of the weights, which are all training. Nor must it
// flag a framework's own bookkeeping, or work that a busy GPU hides.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/ledger/host_charges.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Any loop has a few milliseconds of bookkeeping in a step, which is a large share of a tiny model's.
constexpr uint64_t kMinOverheadNs = 5 * kMillisecond;
// A framework such as Lightning has more, and its code is not the user's to change.
constexpr uint64_t kMinFrameworkOverheadNs = 20 * kMillisecond;
// The time is named for its costliest kind of work if that is this share of it.
constexpr double kMinShareThatNamesAll = 0.7;
constexpr std::string_view kOtherWork = "work other than training";

bool ShowsActivity(const Stacks& stacks, const SampleKey& key, uint32_t activity) {
  return (stacks.Activities(key.stack) & activity) != 0;
}

bool ClaimsLoopOverhead(const KindOfTime& time) {
  if (time.account == Account::kGil || (time.activities & kTendingWeights) != 0) return false;
  if (time.phase != pb::PHASE_FORWARD) return time.phase == pb::PHASE_OTHER;
  // Logging between the model and `backward()` falls in forward. These waits give it away, since computing a
  // loss needs none of them.
  const bool waits = time.account == Account::kSleep || time.account == Account::kIo;
  return (time.activities & kSaving) != 0 || (waits && (time.activities & kInModule) == 0);
}

bool IsOverhead(const Stacks& stacks, const SampleKey& key) {
  const bool has_own_finding = key.wait == pb::WAIT_GC || key.wait == pb::WAIT_GPU ||
                               key.wait == pb::WAIT_GPU_MEMORY || key.wait == pb::WAIT_NCCL ||
                               key.wait == pb::WAIT_COLLECTIVE;
  const bool is_sample = IsSampleOf(key, pb::PHASE_FORWARD) || IsSampleOf(key, pb::PHASE_OTHER);
  return is_sample && !has_own_finding &&
         ClaimsLoopOverhead({AccountOfSample(key), KnownPhase(key.phase), stacks.Activities(key.stack)});
}

LostTime MeasureOverhead(const RankView& view, const StepAggregate& aggregate) {
  const Stacks& stacks = view.stacks();
  const auto sum = [&](SampleFilter keep) { return Sum(aggregate, keep).ns; };
  const uint64_t tending_ns = sum([&](const SampleKey& key) {
    return IsSampleOf(key, pb::PHASE_OTHER) && ShowsActivity(stacks, key, kTendingWeights);
  });
  const uint64_t in_forward_ns =
      sum([&](const SampleKey& key) { return key.phase == pb::PHASE_FORWARD && IsOverhead(stacks, key); });
  const uint64_t outside_ns = SaturatingSub(OwnNs(aggregate, pb::PHASE_OTHER),
                                            tending_ns + aggregate.Count(pb::WAIT_GIL, pb::PHASE_OTHER));
  const uint64_t lost_ns = ExposedNs(view.rank, aggregate, pb::PHASE_OTHER, outside_ns) +
                           ExposedNs(view.rank, aggregate, pb::PHASE_FORWARD, in_forward_ns);
  if (aggregate.PerStep(lost_ns) < kMinOverheadNs) return {};

  // A hand-written update or a moving average of the weights costs about what an optimizer does.
  const uint64_t computing_ns = sum([&](const SampleKey& key) {
    return IsOverhead(stacks, key) && key.Computes() && !ShowsActivity(stacks, key, kSaving);
  });
  const pb::Phase yardstick = view.rank.history.has_optimizer() ? pb::PHASE_OPTIMIZER : pb::PHASE_BACKWARD;
  const uint64_t outlier_ns = OutlierNs(aggregate, pb::PHASE_OTHER) +
                              std::min(in_forward_ns, OutlierNs(aggregate, pb::PHASE_FORWARD));
  return {lost_ns, outlier_ns + std::min(computing_ns, aggregate.phase_ns[yardstick])};
}

std::string_view OverheadFix(const Stacks& stacks, const SampleKey& key) {
  if (ShowsActivity(stacks, key, kSaving))
    return "save every few hundred steps or once an epoch, and only what changes";
  switch (key.wait) {
    case pb::WAIT_IO:
    case pb::WAIT_NETWORK:
    case pb::WAIT_CHILD:
      return "do that less often, or in a background thread";
    case pb::WAIT_LOCK:
    case pb::WAIT_POLL:
      return "if that line waits for batches, make them faster or in parallel; else do not wait there in "
             "every step";
    case pb::WAIT_SLEEP:
      return "remove that wait, or move it to a background thread";
    default:
      return "make that line cheaper, or run it every N steps; if it makes batches, move it into a "
             "DataLoader with workers";
  }
}

std::optional<Finding> DetectLoopOverhead(const RankView& view) {
  // Inference has no training to tell other work from, and `time-sink` judges all of its time.
  if (view.rank.history.runs_inference()) return std::nullopt;
  const std::optional<Cost> cost = JudgeLasting(view, pb::PHASE_OTHER, [&](const StepAggregate& aggregate) {
    return MeasureOverhead(view, aggregate);
  });
  if (!cost) return std::nullopt;
  const Stacks& stacks = view.stacks();
  const auto is_overhead = [&](const SampleKey& key) { return IsOverhead(stacks, key); };
  const std::vector<Line> lines = TopLines(stacks, *cost->aggregate, is_overhead);
  const SampleKey key = lines.empty() ? SampleKey() : lines.front().heaviest;
  Finding finding = LastingFinding(catalog::kLoopOverhead, *cost);
  finding.location = FirstPlace(lines);
  const bool is_frameworks = ShowsActivity(stacks, key, kFrameworkLoop) &&
                             !ShowsActivity(stacks, key, kSaving) && finding.location &&
                             stacks.OwnerOf(*finding.location) != Owner::kUser;
  if (is_frameworks && cost->aggregate->PerStep(cost->lost_ns) < kMinFrameworkOverheadNs) return std::nullopt;
  // With no line to show, as in a profiler's trace, nothing says that the time is not training.
  if (!finding.location) finding.severity = Severity::kNote;

  finding.phase = static_cast<pb::Phase>(key.phase);
  const auto [advised, rest] = SplitByFix(stacks, {.entries = EntriesOf(*cost->aggregate, is_overhead)});
  const double advised_share = 1 - Share(rest.ns, advised.ns + rest.ns);
  const LibraryWork* const work = MainLibraryWork(stacks, advised.entries).work;
  std::string_view doing = kOtherWork;
  if (work != nullptr) doing = work->doing;
  if (ShowsActivity(stacks, key, kSaving)) doing = "saving";
  if (advised_share < kMinShareThatNamesAll) doing = kOtherWork;
  finding.message =
      absl::StrFormat("%s takes %s", doing, DescribeShareOfStep(*cost->aggregate, cost->lost_ns));
  if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty()) {
    finding.notes.push_back(absl::StrFormat(
        "the costliest line %s: %s",
        DescribeWait(static_cast<pb::WaitKind>(key.wait), static_cast<pb::ThreadState>(key.state)), shares));
  }
  if (finding.location && stacks.OwnerOf(*finding.location) != Owner::kUser)
    finding.location = PlaceOf(stacks, key.stack, Blame::kUserOnly);
  const bool has_own_advice = work != nullptr && !ShowsActivity(stacks, key, kSaving);
  Advise(finding, view, *cost, has_own_advice ? work->advice : OverheadFix(stacks, key),
         GainOfRemovingNs(view, *cost, ClampToU64(advised_share * cost->lost_ns)));
  return finding;
}

}  // namespace

constexpr FindingType catalog::kLoopOverhead = {
    .id = "loop-overhead",
    .meaning = "Logging, saving, metrics or a loader of your own take much of each step.",
    .rule =
        "A lasting slowness of at least 5 ms a step in the loop's own code, or in sleeps and I/O between the "
        "model and `backward()`. Clipping and a hand-written update do not count.",
    .fixes = "Do it every N steps, or in a background thread. Move the making of batches into a DataLoader.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectLoopOverhead, .order = 150}},
    .claims = ClaimsLoopOverhead,
    .explained_by = {{&kGcPause, Reach::kSameRank},
                     {&kHostSync, Reach::kSameRank},
                     {&kAllocatorThrash, Reach::kSameRank}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
