#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/lines.h"

namespace stallwatch {
namespace {

constexpr size_t kFewestEarlyPieces = 2;
constexpr size_t kFewestLatePieces = 3;
constexpr uint64_t kLateNs = 10 * kSecond;
// A shared or hot CPU slows everything alike by up to this much, and no line is to blame.
constexpr double kFactorOfNoisyMachine = 2.2;
constexpr double kShareOfCrowdedCores = 0.5;
constexpr double kShareOfOnePlace = 0.6;

// Net of what other findings cover, and of the worst step, which may be an accident.
double StepNs(const Rank& rank, const Stretch& piece) {
  const uint64_t others_ns = piece.usage.run_queue_ns + PeerWaitNs(rank, piece);
  return piece.PerStep(
      Excess(piece.TrainingNs(), others_ns + AccidentNs(piece, piece.TrainingNs(), piece.step_peaks)));
}

Stretch Join(std::span<const Stretch> pieces) {
  Stretch sum;
  for (const Stretch& piece : pieces) sum.Add(piece);
  return sum;
}

// As long as a window where the run allows, so that a detector that can name the cause speaks first.
std::span<const Stretch> LatePieces(std::span<const Stretch> pieces) {
  size_t count = 0;
  for (uint64_t ns = 0; count < kFewestLatePieces || (ns < kLateNs && count < pieces.size() / 3); ++count) {
    ns += pieces[pieces.size() - 1 - count].TrainingNs();
  }
  return pieces.last(count);
}

// With each line's weight replaced by its growth in a step.
std::vector<Line> GrownLines(const Stacks& stacks, const Stretch& early, const Stretch& late) {
  const std::vector<Line> before = TopLines(stacks, early, IsTrainingSample);
  std::vector<Line> lines = TopLines(stacks, late, IsTrainingSample);
  for (Line& line : lines) {
    const auto same = std::ranges::find(before, line.frame, &Line::frame);
    const uint64_t early_ns = same != before.end() ? Whole(early.PerStep(same->weight.ns)) : 0;
    line.weight.ns = Excess(Whole(late.PerStep(line.weight.ns)), early_ns);
  }
  std::ranges::stable_sort(lines, std::ranges::greater(), [](const Line& line) { return line.weight.ns; });
  return lines;
}

}  // namespace

std::optional<Finding> DetectSlowdown(const Inquiry& inquiry) {
  const Rank& rank = inquiry.rank;
  const std::span<const Stretch> trend = rank.history.trend();
  if (trend.size() <= kFewestEarlyPieces + kFewestLatePieces) return std::nullopt;
  const std::span<const Stretch> whole_pieces = trend.first(trend.size() - 1);
  const std::span<const Stretch> early_pieces =
      whole_pieces.first(std::max(kFewestEarlyPieces, trend.size() / 6));
  const std::span<const Stretch> late_pieces = LatePieces(whole_pieces);
  const auto step_ns = [&](const Stretch& piece) { return StepNs(rank, piece); };
  // The slowest of before against the fastest of now, so that neither is chance.
  const double before_ns = step_ns(*std::ranges::max_element(early_pieces, {}, step_ns));
  const double now_ns = step_ns(*std::ranges::min_element(late_pieces, {}, step_ns));
  if (before_ns <= 0 || Share(now_ns - before_ns, now_ns) < inquiry.thresholds().warning_share)
    return std::nullopt;

  const Stretch early = Join(early_pieces);
  const Stretch late = Join(late_pieces);
  const double growth_ns = step_ns(late) - step_ns(early);
  if (growth_ns <= 0) return std::nullopt;
  const auto growth = [&](pb::Phase phase) {
    return phase == pb::PHASE_EVAL
               ? 0
               : late.PerStep(late.phase_ns[phase]) - early.PerStep(early.phase_ns[phase]);
  };
  const pb::Phase phase = std::ranges::max(kPhases, {}, growth);
  const std::vector<Line> lines = GrownLines(inquiry.stacks(), early, late);
  const auto stands_out = [&](double grown_ns, double earlier_ns) {
    return grown_ns >= kShareOfOnePlace * growth_ns &&
           grown_ns + earlier_ns >= kFactorOfNoisyMachine * earlier_ns &&
           Share(grown_ns, earlier_ns) >= 2 * Share(growth_ns - grown_ns, step_ns(early) - earlier_ns);
  };
  const bool has_one_place = stands_out(growth(phase), early.PerStep(early.phase_ns[phase]));
  // On crowded cores, threads also wait for each other, so taking out the time in the queue is not enough.
  const bool is_crowded = Share(late.usage.run_queue_ns, late.usage.wall_ns) >= kShareOfCrowdedCores;
  const bool is_clear = !is_crowded && (has_one_place || now_ns >= kFactorOfNoisyMachine * before_ns);

  auto since = whole_pieces.end() - late_pieces.size();
  while (since != whole_pieces.begin() && step_ns(*(since - 1)) > before_ns + (now_ns - before_ns) / 4)
    --since;
  const Cost cost{&late, Whole(growth_ns * late.steps), is_clear ? Severity::kWarning : Severity::kNote};
  Finding finding = LastingFinding(id::kSlowdown, cost);
  finding.phase = phase;
  finding.message = absl::StrFormat("steps have grown from %s to %s since about step %s",
                                    FormatDuration(early.StepSeconds()), FormatDuration(late.StepSeconds()),
                                    FormatCount(since->first_step));
  finding.location = FirstPlace(lines);
  finding.notes.push_back(absl::StrFormat("%s grew most, from %s to %s", PhaseName(phase),
                                          FormatDuration(Seconds(early.PerStep(early.phase_ns[phase]))),
                                          FormatDuration(Seconds(late.PerStep(late.phase_ns[phase])))));
  if (const std::string shares = DescribeShares(inquiry.timeline, lines); !shares.empty()) {
    finding.notes.push_back("the growth by line: " + shares);
  }
  Advise(finding, inquiry, cost,
         has_one_place ? "look there for something that grows with every step, or that began at that one"
                       : "everything slowed alike: look for larger batches, denormal numbers, or other load "
                         "on the machine");
  return finding;
}

}  // namespace stallwatch
