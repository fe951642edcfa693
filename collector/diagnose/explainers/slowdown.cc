// slowdown: steps have become slower than they were when training began.
//
// The signal is the rank's trend, which holds all steady steps in pieces of about equal length. Even the
// fastest late piece must be slower than the slowest early one. The detector must not flag outlying steps, or
// time spent waiting for other ranks or for a core. A shared or hot machine slows all phases alike, so the
// finding is a warning only if the growth is in one phase or is too large for that. More math inside the
// model may be meant, as with longer inputs or weights that were frozen, and is a note unless one phase of
// training grows little by little.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/ledger/host_charges.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Several pieces on each side keep a passing disturbance from deciding the comparison.
constexpr size_t kMinEarlyPieces = 2;
constexpr size_t kMinLatePieces = 3;
// The late pieces span a whole window where the run allows. A detector that can name the cause has then seen
// the slowness too, and its finding explains this one.
constexpr uint64_t kLateSpanNs = 10 * kSecond;
// A shared or hot CPU slows everything alike by up to this factor, and no line is to blame.
constexpr double kMaxFactorOfNoisyMachine = 2.2;
// One phase must hold this share of the growth to be named as its place.
constexpr double kMinPhaseShareOfGrowth = 0.6;
// A sudden change falls into one piece, so this many between the early and the late time show a gradual one.
constexpr int64_t kMinPiecesOnTheWay = 2;

// Returns the mean step without its outliers, and without the waits for a core and for other ranks, which
// other findings cover.
double NetStepNs(const Rank& rank, const StepAggregate& piece) {
  const uint64_t others_ns = piece.usage.run_queue_ns + PeerWaitNs(rank, piece);
  // The longest steps of a host that is more than a step ahead of its GPU are those that pay for the others.
  const bool is_far_ahead = piece.gpu.longest_lag_ns > piece.PerStep(piece.PacedNs());
  const uint64_t outlier_ns =
      is_far_ahead ? 0 : OutlierNs(piece, piece.NsWithoutRollouts(), piece.step_peaks);
  return piece.PerStep(
      SaturatingSub(piece.PacedNs(), piece.phase_ns[pb::PHASE_ROLLOUT] + others_ns + outlier_ns));
}

StepAggregate JoinPieces(std::span<const StepAggregate> pieces) {
  StepAggregate sum;
  for (const StepAggregate& piece : pieces) sum.Add(piece);
  return sum;
}

std::span<const StepAggregate> LatePieces(std::span<const StepAggregate> pieces) {
  size_t count = 0;
  for (uint64_t ns = 0; count < kMinLatePieces || (ns < kLateSpanNs && count < pieces.size() / 3); ++count) {
    ns += pieces[pieces.size() - 1 - count].TrainingNs();
  }
  return pieces.last(count);
}

// Returns the late lines, each weighted by how much its time in a step has grown.
std::vector<Line> GrownLines(const Stacks& stacks, const StepAggregate& early, const StepAggregate& late) {
  const std::vector<Line> before = TopLines(stacks, early, IsTrainingSample);
  std::vector<Line> lines = TopLines(stacks, late, IsTrainingSample);
  for (Line& line : lines) {
    const auto same = std::ranges::find(before, line.frame, &Line::frame);
    const uint64_t early_ns = same != before.end() ? ClampToU64(early.PerStep(same->weight.ns)) : 0;
    line.weight.ns = SaturatingSub(ClampToU64(late.PerStep(line.weight.ns)), early_ns);
  }
  std::ranges::stable_sort(lines, std::ranges::greater(), [](const Line& line) { return line.weight.ns; });
  return lines;
}

// Returns the model's math in a mean step.
double ModelMathNs(const RankView& view, const StepAggregate& steps) {
  if (view.rank.UsesGpu()) {
    const GpuLoad load = MeasureGpuLoad(view.rank, steps);
    return load.ShareOf(load.BusyNs()) * steps.PerStep(steps.PacedNs());
  }
  uint64_t ns = 0;
  for (const LedgerEntry& entry : ChargeHost(view, steps).entries) {
    const bool is_models = entry.phase == pb::PHASE_BACKWARD || entry.phase == pb::PHASE_OPTIMIZER ||
                           (view.stacks().Activities(entry.stack) & kInModule) != 0;
    if (entry.account == Account::kMath && IsTraining(entry.phase) && is_models) ns += entry.ns;
  }
  return steps.PerStep(ns);
}

std::optional<Finding> DetectSlowdown(const RankView& view) {
  const Rank& rank = view.rank;
  const std::span<const StepAggregate> trend = rank.history.trend();
  if (trend.size() <= kMinEarlyPieces + kMinLatePieces) return std::nullopt;
  const std::span<const StepAggregate> whole_pieces = trend.first(trend.size() - 1);
  const std::span<const StepAggregate> early_pieces =
      whole_pieces.first(std::max(kMinEarlyPieces, trend.size() / 6));
  const std::span<const StepAggregate> late_pieces = LatePieces(whole_pieces);
  const auto step_ns = [&](const StepAggregate& piece) { return NetStepNs(rank, piece); };
  // Comparing the slowest early piece with the fastest late one rules out chance.
  const double before_ns = step_ns(*std::ranges::max_element(early_pieces, {}, step_ns));
  const double now_ns = step_ns(*std::ranges::min_element(late_pieces, {}, step_ns));
  if (before_ns <= 0 || Share(now_ns - before_ns, now_ns) < view.thresholds().warning_share)
    return std::nullopt;

  const StepAggregate early = JoinPieces(early_pieces);
  const StepAggregate late = JoinPieces(late_pieces);
  const double growth_ns = step_ns(late) - step_ns(early);
  if (growth_ns <= 0) return std::nullopt;
  const PhaseTimes early_ns = PacedPhases(rank, early);
  const PhaseTimes late_ns = PacedPhases(rank, late);
  const auto growth = [&](pb::Phase phase) {
    return phase == pb::PHASE_EVAL || phase == pb::PHASE_ROLLOUT
               ? 0
               : late.PerStep(late_ns[phase]) - early.PerStep(early_ns[phase]);
  };
  const pb::Phase phase = std::ranges::max(kPhases, {}, growth);
  const std::vector<Line> lines = GrownLines(view.stacks(), early, late);
  const auto stands_out = [&](double grown_ns, double earlier_ns) {
    return grown_ns >= kMinPhaseShareOfGrowth * growth_ns &&
           grown_ns + earlier_ns >= kMaxFactorOfNoisyMachine * earlier_ns &&
           Share(grown_ns, earlier_ns) >= 2 * Share(growth_ns - grown_ns, step_ns(early) - earlier_ns);
  };
  const bool has_one_place = stands_out(growth(phase), early.PerStep(early_ns[phase]));
  // On crowded cores, threads also wait for each other, so taking out the time in the queue is not enough.
  // Where that time is enough for a note of `cpu-contention`, the cores count as crowded.
  const bool is_crowded =
      Share(late.usage.run_queue_ns, late.usage.wall_ns) >= view.thresholds().warning_share / 2;
  const auto is_on_the_way = [&](const StepAggregate& piece) {
    return std::abs(step_ns(piece) - (before_ns + now_ns) / 2) < (now_ns - before_ns) / 3;
  };
  const bool creeps = has_one_place && !rank.history.runs_inference() &&
                      std::ranges::count_if(whole_pieces, is_on_the_way) >= kMinPiecesOnTheWay;
  const bool may_be_meant =
      !creeps && ModelMathNs(view, late) - ModelMathNs(view, early) >= kMinPhaseShareOfGrowth * growth_ns;
  const bool is_clear =
      !is_crowded && !may_be_meant && (has_one_place || now_ns >= kMaxFactorOfNoisyMachine * before_ns);

  auto since = whole_pieces.end() - late_pieces.size();
  while (since != whole_pieces.begin() && step_ns(*(since - 1)) > before_ns + (now_ns - before_ns) / 4)
    --since;
  const Cost cost{&late, ClampToU64(growth_ns * late.steps), is_clear ? Severity::kWarning : Severity::kNote};
  Finding finding = LastingFinding(catalog::kSlowdown, cost);
  finding.phase = phase;
  finding.message = absl::StrFormat("steps have grown from %s to %s since about step %s",
                                    FormatDuration(early.StepSeconds()), FormatDuration(late.StepSeconds()),
                                    FormatCount(since->first_step));
  finding.location = FirstPlace(lines);
  finding.notes.push_back(absl::StrFormat("%s grew most, from %s to %s", PhaseName(phase),
                                          FormatDuration(Seconds(early.PerStep(early_ns[phase]))),
                                          FormatDuration(Seconds(late.PerStep(late_ns[phase])))));
  if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty()) {
    finding.notes.push_back("the growth by line: " + shares);
  }
  if (may_be_meant) {
    finding.help =
        "the model's own math takes longer: if its inputs have grown or more of it trains, this is as it "
        "should be; else look for denormal numbers, or other load on the machine";
    return finding;
  }
  Advise(finding, view, cost,
         has_one_place ? "look there for something that grows with every step, or that began at that one"
                       : "everything slowed alike: look for larger batches, or other load on the machine");
  return finding;
}

}  // namespace

constexpr FindingType catalog::kSlowdown = {
    .id = "slowdown",
    .meaning = "Steps have become slower than they were at first.",
    .rule =
        "Every stretch of the last 10 s or more is a quarter slower than every one at the start. It is a "
        "warning if the growth is in one phase or steps have more than doubled, and otherwise a note, since "
        "a shared machine can do that. On crowded cores it is always a note. So it is where the model's own "
        "math grows, unless one phase of training does so little by little.",
    .fixes = "Look at the lines that grew for a list, a graph or a tensor that gets longer with every step.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectSlowdown, .order = 130}},
    .is_symptom = true,
};

}  // namespace stallwatch
