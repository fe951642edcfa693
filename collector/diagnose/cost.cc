#include "collector/diagnose/cost.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

constexpr uint64_t kMinStepsToJudge = 5;
constexpr uint64_t kMinAggregateTime = 2 * kSecond;
// A profiler trace is a few steps that someone chose as typical, after warming up.
constexpr uint64_t kMinProfiledSteps = 3;
// Pauses of this length fit only a few times into a window.
constexpr uint64_t kLongPause = 500 * kMillisecond;
// What is left of a step is known too roughly for more.
constexpr double kLargestSpeedup = 1000;

}  // namespace

bool IsLongEnough(const StepAggregate& aggregate) {
  return aggregate.steps >= kMinStepsToJudge && aggregate.TrainingNs() >= kMinAggregateTime;
}

uint64_t OwnNs(const StepAggregate& aggregate, pb::Phase phase) {
  uint64_t waits_ns = 0;
  for (const pb::WaitKind kind :
       {pb::WAIT_GC, pb::WAIT_GPU, pb::WAIT_GPU_MEMORY, pb::WAIT_NCCL, pb::WAIT_COLLECTIVE}) {
    waits_ns += aggregate.Count(kind, phase);
  }
  return SaturatingSub(aggregate.phase_ns[phase], waits_ns);
}

uint64_t PeerWaitNs(const Rank& rank, const StepAggregate& aggregate) {
  return aggregate.Count(pb::WAIT_COLLECTIVE) + aggregate.Count(pb::WAIT_NCCL) +
         (rank.groups.empty() ? 0 : aggregate.Count(pb::WAIT_GPU));
}

uint64_t ExposedNs(const Rank& rank, const StepAggregate& aggregate, pb::Phase phase, uint64_t host_ns) {
  if (!rank.UsesGpu()) return host_ns;
  // A host that later waits for the GPU had that much time to spare, unless the GPU had already run dry.
  const uint64_t drained_ns = phase == pb::PHASE_DATA ? std::min(host_ns, aggregate.drained_data_ns) : 0;
  const uint64_t at_least_ns =
      drained_ns + SaturatingSub(host_ns - drained_ns, aggregate.Count(pb::WAIT_GPU));
  if (rank.gpu.recent.empty()) return at_least_ns;
  const GpuTotals gpu = rank.gpu.Window();
  const uint64_t idle_ns =
      std::min<uint64_t>(host_ns, ClampToU64(Share(gpu.idle_ns[phase], gpu.steps) * aggregate.steps));
  // Kernel times are taken now and then, and may be older than the trouble.
  const bool is_current = rank.gpu.recent.front().step() >= aggregate.first_step;
  return is_current ? idle_ns : std::max(idle_ns, at_least_ns);
}

uint64_t OutlierNs(const StepAggregate& aggregate, uint64_t total_ns, const Peaks& peaks) {
  const int count = aggregate.steps >= 2 * kMinStepsToJudge ? 2 : 1;
  const double usual_ns =
      Share(SaturatingSub(total_ns, peaks.Sum(count)), SaturatingSub(aggregate.steps, count));
  return SaturatingSub(peaks.Sum(count), ClampToU64(usual_ns * count));
}

uint64_t OutlierNs(const StepAggregate& aggregate, pb::Phase phase) {
  return OutlierNs(aggregate, aggregate.phase_ns[phase], aggregate.phase_peaks[phase]);
}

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

std::optional<Cost> JudgeLasting(const RankView& view, pb::Phase phase,
                                 absl::FunctionRef<LostTime(const StepAggregate&)> measure) {
  const std::optional<Cost> lately = Judge(view, view.window(), measure(view.window()));
  const StepAggregate& steady = view.rank.history.steady();
  const double usual_ns = steady.PerStep(steady.phase_ns[phase]);
  const bool has_pauses = steady.phase_peaks[phase].second >= std::max<double>(kLongPause, 4 * usual_ns);
  if (!has_pauses || (lately && lately->severity == Severity::kWarning)) return lately;
  const std::optional<Cost> overall = Judge(view, steady, measure(steady));
  return overall ? overall : lately;
}

Finding LastingFinding(const char* id, const Cost& cost) {
  return {.id = id,
          .severity = cost.severity,
          .first_step = cost.aggregate->first_step,
          .last_step = cost.aggregate->last_step,
          .lost_s = Seconds(cost.lost_ns)};
}

std::string DescribeShareOfStep(const StepAggregate& aggregate, uint64_t part_ns) {
  return absl::StrFormat("%s of a %s step", FormatDuration(Seconds(aggregate.PerStep(part_ns))),
                         FormatDuration(aggregate.StepSeconds()));
}

std::optional<double> EpochSeconds(const Rank& rank, const StepAggregate& aggregate) {
  if (!rank.loader || rank.loader->batches() == 0 || aggregate.batches == 0) return std::nullopt;
  // A step may take several batches, and a loader's last call gives none.
  const double batches_a_step = std::max<uint64_t>(ClampToU64(aggregate.PerStep(aggregate.batches)), 1);
  return aggregate.StepSeconds() * rank.loader->batches() / batches_a_step;
}

void Advise(Finding& finding, const RankView& view, const Cost& cost, std::string_view fix) {
  const uint64_t total_ns = cost.aggregate->TrainingNs();
  finding.speedup =
      Share(total_ns, std::max<double>(SaturatingSub(total_ns, cost.lost_ns), total_ns / kLargestSpeedup));
  finding.help = absl::StrFormat("%s; steps would be up to %s faster", fix, FormatFactor(finding.speedup));
  if (const std::optional<double> epoch_s = EpochSeconds(view.rank, *cost.aggregate)) {
    absl::StrAppendFormat(&finding.help, ", and an epoch would take %s in place of %s",
                          FormatDuration(*epoch_s / finding.speedup), FormatDuration(*epoch_s));
  }
}

}  // namespace stallwatch
