#include "collector/diagnose/support/cost.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// A profiler trace is a few steps that someone chose as typical, after warming up.
constexpr uint64_t kMinProfiledSteps = 3;
// A pause is long if it lasts this long, so that a window holds only a few, and is this many times the
// phase's mean.
constexpr uint64_t kMinLongPauseNs = 500 * kMillisecond;
constexpr double kMinLongPauseFactor = 4;
// Other work empties the processor's caches, and the model then takes this much longer to fill them again.
// The figures are rounded medians from one machine, where steps of 1 to 5 ms took 11% to 32% longer, or 0.1
// to 0.9 ms, after some milliseconds of sleep, Python or NumPy.
constexpr double kRefillingShare = 0.15;
constexpr double kMaxRefillingNs = 300 * kMicrosecond;
// What would be left of a step is known too roughly to promise a larger gain.
constexpr double kMaxSpeedup = 1000;

}  // namespace

std::optional<Cost> Judge(const RankView& view, const StepAggregate& aggregate, const LostTime& loss) {
  const bool is_chosen = !view.timeline.source().sees_whole_run() && aggregate.steps >= kMinProfiledSteps;
  if (!IsLongEnough(aggregate) && !is_chosen) return std::nullopt;
  const uint64_t lost_ns = std::min(loss.lost_ns, aggregate.TrainingNs());
  const uint64_t counted_ns = SaturatingSub(lost_ns, loss.excused_ns);
  const double share = Share(counted_ns, aggregate.TrainingNs() - lost_ns + counted_ns);
  const double warning_share = view.thresholds().warning_share;
  if (share < warning_share / 2) return std::nullopt;
  return Cost{&aggregate, lost_ns, share >= warning_share ? Severity::kWarning : Severity::kNote};
}

bool HasLongPauses(const StepAggregate& steps, pb::Phase phase) {
  const double usual_ns = steps.PerStep(steps.phase_ns[phase]);
  return steps.phase_peaks[phase].second >= std::max<double>(kMinLongPauseNs, kMinLongPauseFactor * usual_ns);
}

std::optional<Cost> JudgeLasting(const RankView& view, pb::Phase phase,
                                 absl::FunctionRef<LostTime(const StepAggregate&)> measure) {
  const std::optional<Cost> of_window = Judge(view, view.window(), measure(view.window()));
  const StepAggregate& steady = view.rank.history.steady();
  if (!HasLongPauses(steady, phase) || (of_window && of_window->severity == Severity::kWarning))
    return of_window;
  const std::optional<Cost> of_run = Judge(view, steady, measure(steady));
  return of_run ? of_run : of_window;
}

std::optional<Cost> JudgePeerWait(const Timeline& timeline, const PeerWindow& window, double lost_ns,
                                  double excused_ns) {
  const RankView view{timeline, *window.ranks.front()};
  const auto scaled = [&](double ns) -> uint64_t {
    return ClampToU64(std::clamp(ns / window.step_ns, 0.0, 1.0) * view.window().TrainingNs());
  };
  return Judge(view, view.window(), {scaled(lost_ns), scaled(excused_ns)});
}

Finding LastingFinding(const FindingType& type, const Cost& cost) {
  return {.id = type.id,
          .severity = cost.severity,
          .first_step = cost.aggregate->first_step,
          .last_step = cost.aggregate->last_step,
          .lost_s = Seconds(cost.lost_ns)};
}

std::string DescribeShareOfStep(const StepAggregate& aggregate, uint64_t part_ns) {
  return absl::StrFormat("%s a step (%s)", FormatDuration(Seconds(aggregate.PerStep(part_ns))),
                         FormatPercent(std::min(1.0, Share(part_ns, aggregate.TrainingNs()))));
}

std::string WithoutShareOfStep(std::string message) {
  constexpr std::string_view kBefore = " a step";
  const size_t open = message.find(std::string(kBefore) + " (");
  const size_t close = message.find("%)", open);
  if (close != std::string::npos) message.replace(open, close + 2 - open, kBefore);
  return message;
}

uint64_t GainOfRemovingNs(const RankView& view, const Cost& cost, uint64_t removed_ns) {
  if (view.rank.UsesGpu()) return removed_ns;
  const double rest_ns = SaturatingSub(cost.aggregate->TrainingNs(), cost.lost_ns);
  const double refilling_ns = std::min(kRefillingShare * rest_ns, kMaxRefillingNs * cost.aggregate->steps);
  return removed_ns + ClampToU64(std::min(1.0, Share(removed_ns, cost.lost_ns)) * refilling_ns);
}

void Advise(Finding& finding, const RankView& view, const Cost& cost, std::string_view fix) {
  Advise(finding, view, cost, fix, cost.lost_ns);
}

void Advise(Finding& finding, const RankView& view, const Cost& cost, std::string_view fix,
            uint64_t gain_ns) {
  const uint64_t total_ns = cost.aggregate->TrainingNs();
  finding.speedup =
      Share(total_ns, std::max<double>(SaturatingSub(total_ns, gain_ns), total_ns / kMaxSpeedup));
  finding.help = absl::StrFormat("%s; steps would be up to %s faster", fix, FormatFactor(finding.speedup));
  const std::optional<double> epoch_s = EpochSeconds(view.rank, *cost.aggregate);
  const std::optional<double> mended_s = EpochSeconds(view.rank, *cost.aggregate, finding.speedup);
  if (epoch_s && mended_s) {
    absl::StrAppendFormat(&finding.help, ", and an epoch would take %s in place of %s",
                          FormatDuration(*mended_s), FormatDuration(*epoch_s));
  }
}

}  // namespace stallwatch
