#include "collector/detect/cost.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"

namespace stallwatch {
namespace {

constexpr uint64_t kFewestSteps = 5;
constexpr uint64_t kShortestStretch = 2 * kSecond;
// A profiler trace is a few steps that someone chose as typical, after warming up.
constexpr uint64_t kFewestProfiledSteps = 3;
// Pauses of this length fit only a few times into a window.
constexpr uint64_t kLongPause = 500 * kMillisecond;
// What is left of a step is known too roughly for more.
constexpr double kLargestSpeedup = 1000;

}  // namespace

bool IsLongEnough(const Stretch& stretch) {
  return stretch.steps >= kFewestSteps && stretch.TrainingNs() >= kShortestStretch;
}

uint64_t OwnNs(const Stretch& stretch, pb::Phase phase) {
  uint64_t waits_ns = 0;
  for (const pb::WaitKind kind :
       {pb::WAIT_GC, pb::WAIT_GPU, pb::WAIT_GPU_MEMORY, pb::WAIT_NCCL, pb::WAIT_COLLECTIVE}) {
    waits_ns += stretch.Count(kind, phase);
  }
  return Excess(stretch.phase_ns[phase], waits_ns);
}

uint64_t PeerWaitNs(const Rank& rank, const Stretch& stretch) {
  return stretch.Count(pb::WAIT_COLLECTIVE) + stretch.Count(pb::WAIT_NCCL) +
         (rank.groups.empty() ? 0 : stretch.Count(pb::WAIT_GPU));
}

uint64_t ExposedNs(const Rank& rank, const Stretch& stretch, pb::Phase phase, uint64_t host_ns) {
  if (!rank.UsesGpu()) return host_ns;
  // A host that later waits for the GPU had that much time to spare, unless the GPU had already run dry.
  const uint64_t drained_ns = phase == pb::PHASE_DATA ? std::min(host_ns, stretch.drained_data_ns) : 0;
  const uint64_t at_least_ns = drained_ns + Excess(host_ns - drained_ns, stretch.Count(pb::WAIT_GPU));
  if (rank.gpu.recent.empty()) return at_least_ns;
  const GpuTotals gpu = rank.gpu.Window();
  const uint64_t idle_ns =
      std::min<uint64_t>(host_ns, Whole(Share(gpu.idle_ns[phase], gpu.steps) * stretch.steps));
  // Kernel times are taken now and then, and may be older than the trouble.
  const bool is_current = rank.gpu.recent.front().step() >= stretch.first_step;
  return is_current ? idle_ns : std::max(idle_ns, at_least_ns);
}

uint64_t AccidentNs(const Stretch& stretch, uint64_t total_ns, const Peaks& peaks) {
  const int count = stretch.steps >= 2 * kFewestSteps ? 2 : 1;
  const double usual_ns = Share(Excess(total_ns, peaks.Sum(count)), Excess(stretch.steps, count));
  return Excess(peaks.Sum(count), Whole(usual_ns * count));
}

uint64_t AccidentNs(const Stretch& stretch, pb::Phase phase) {
  return AccidentNs(stretch, stretch.phase_ns[phase], stretch.phase_peaks[phase]);
}

std::optional<Cost> Judge(const Inquiry& inquiry, const Stretch& stretch, const Loss& loss) {
  const bool is_profiled = inquiry.timeline.run().from_profiler() && stretch.steps >= kFewestProfiledSteps;
  if (!IsLongEnough(stretch) && !is_profiled) return std::nullopt;
  const uint64_t lost_ns = std::min(loss.lost_ns, stretch.TrainingNs());
  const uint64_t counted_ns = Excess(lost_ns, loss.excused_ns);
  const double share = Share(counted_ns, stretch.TrainingNs() - lost_ns + counted_ns);
  const double warning_share = inquiry.thresholds().warning_share;
  if (share < warning_share / 2) return std::nullopt;
  return Cost{&stretch, lost_ns, share >= warning_share ? Severity::kWarning : Severity::kNote};
}

std::optional<Cost> JudgeHabit(const Inquiry& inquiry, pb::Phase phase,
                               absl::FunctionRef<Loss(const Stretch&)> measure) {
  const std::optional<Cost> lately = Judge(inquiry, inquiry.window(), measure(inquiry.window()));
  const Stretch& steady = inquiry.rank.history.steady();
  const double usual_ns = steady.PerStep(steady.phase_ns[phase]);
  const bool has_pauses = steady.phase_peaks[phase].second >= std::max<double>(kLongPause, 4 * usual_ns);
  if (!has_pauses || (lately && lately->severity == Severity::kWarning)) return lately;
  const std::optional<Cost> overall = Judge(inquiry, steady, measure(steady));
  return overall ? overall : lately;
}

Finding LastingFinding(const char* id, const Cost& cost) {
  return {.id = id,
          .severity = cost.severity,
          .first_step = cost.stretch->first_step,
          .last_step = cost.stretch->last_step,
          .lost_s = Seconds(cost.lost_ns)};
}

std::string DescribeShareOfStep(const Stretch& stretch, uint64_t part_ns) {
  return absl::StrFormat("%s of a %s step", FormatDuration(Seconds(stretch.PerStep(part_ns))),
                         FormatDuration(stretch.StepSeconds()));
}

std::optional<double> EpochSeconds(const Rank& rank, const Stretch& stretch) {
  if (!rank.loader || rank.loader->batches() == 0 || stretch.batches == 0) return std::nullopt;
  // A step may take several batches, and a loader's last call gives none.
  const double batches_a_step = std::max<uint64_t>(Whole(stretch.PerStep(stretch.batches)), 1);
  return stretch.StepSeconds() * rank.loader->batches() / batches_a_step;
}

void Advise(Finding& finding, const Inquiry& inquiry, const Cost& cost, std::string_view fix) {
  const uint64_t total_ns = cost.stretch->TrainingNs();
  finding.speedup =
      Share(total_ns, std::max<double>(Excess(total_ns, cost.lost_ns), total_ns / kLargestSpeedup));
  finding.help = absl::StrFormat("%s; steps would be up to %s faster", fix, FormatFactor(finding.speedup));
  if (const std::optional<double> epoch_s = EpochSeconds(inquiry.rank, *cost.stretch)) {
    absl::StrAppendFormat(&finding.help, ", and an epoch would take %s in place of %s",
                          FormatDuration(*epoch_s / finding.speedup), FormatDuration(*epoch_s));
  }
}

}  // namespace stallwatch
