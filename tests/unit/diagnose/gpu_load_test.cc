// Kernel times are of a few steps, and stand for the others only as far as marks and NVML agree.
#include "collector/timeline/gpu_load.h"

#include "collector/ledger/ledger.h"
#include "collector/timeline/gpu_time.h"
#include "tests/unit/catch.h"
#include "tests/unit/diagnose/script.h"

namespace stallwatch {
namespace {

using Milliseconds = Script::Milliseconds;

// What the GPU does in one step.
struct GpuSide {
  Milliseconds busy;
  Milliseconds idle;
};

PhaseTimes InNanoseconds(const Milliseconds& phases) {
  PhaseTimes times{};
  for (const auto& [phase, milliseconds] : phases) times[phase] = milliseconds * kMillisecond;
  return times;
}

class GpuJob {
 public:
  // Adds steps with marks. The host spends each phase's time on the GPU's clock in that phase.
  void MarkedSteps(int count, const GpuSide& gpu) {
    Milliseconds host = gpu.busy;
    for (const auto& [phase, milliseconds] : gpu.idle) host[phase] += milliseconds;
    for (; count > 0; --count) {
      script.Steps(1, host);
      ++steps_;
      Describe(gpu).set_from_marks(true);
    }
  }

  // Adds kernel times for the last step.
  pb::GpuStep& Timed(const GpuSide& gpu) {
    pb::GpuStep& step = Describe(gpu);
    step.set_kernels(10);
    return step;
  }

  void TimedSteps(const GpuSide& gpu) {
    for (int step = 0; step < 5; ++step) {
      MarkedSteps(1, gpu);
      Timed(gpu);
    }
  }

  // Adds readings of NVML, which fall in the next step.
  void Read(int count, int percent) {
    for (; count > 0; --count) script.Next().mutable_gpu_state()->set_utilisation_percent(percent);
  }

  GpuLoad Load() {
    const RankView view = script.View();
    return MeasureGpuLoad(view.rank, view.rank.history.steady());
  }

  // Returns the time of the steady steps on one account, by the stack that it is charged to.
  std::map<uint32_t, uint64_t> Charged(Account account, pb::Phase phase) {
    const RankView view = script.View();
    std::map<uint32_t, uint64_t> times;
    for (const LedgerEntry& entry : SteadyLedger(view, view.rank.history.steady()).entries) {
      if (entry.account == account && entry.phase == phase && entry.ns > 0) times[entry.stack] += entry.ns;
    }
    return times;
  }

  Script script;

 private:
  pb::GpuStep& Describe(const GpuSide& gpu) {
    const PhaseTimes busy_ns = InNanoseconds(gpu.busy);
    const PhaseTimes idle_ns = InNanoseconds(gpu.idle);
    pb::GpuStep& step = *script.Next().mutable_gpu_step();
    step.set_step(steps_);
    step.set_busy_ns(Total(busy_ns));
    step.set_span_ns(Total(busy_ns) + Total(idle_ns));
    step.mutable_phase_ns()->Add(busy_ns.begin(), busy_ns.end());
    step.mutable_idle_ns()->Add(idle_ns.begin(), idle_ns.end());
    return step;
  }

  uint64_t steps_ = 1;
};

const GpuSide kBusy{{{pb::PHASE_FORWARD, 40}, {pb::PHASE_BACKWARD, 60}}};

TEST_CASE_METHOD(GpuJob, "kernel times stand for later steps whose marks are the same") {
  TimedSteps(kBusy);
  MarkedSteps(300, kBusy);
  CHECK(Load().source == GpuLoad::kKernelTimes);
  CHECK(CurrentTimes(script.View().rank).steps == 5);
}

TEST_CASE_METHOD(GpuJob, "a GPU that begins to wait for its loader at the same pace is seen to idle") {
  TimedSteps(kBusy);
  MarkedSteps(295, {{{pb::PHASE_FORWARD, 40}}, {{pb::PHASE_DATA, 60}}});
  CHECK(Load().BusyShare() == Approx(0.41));
  CHECK(CurrentTimes(script.View().rank).steps == 0);
}

TEST_CASE_METHOD(GpuJob, "a rare pause that no timed step had is idle time") {
  TimedSteps(kBusy);
  MarkedSteps(90, kBusy);
  MarkedSteps(1, {kBusy.busy, {{pb::PHASE_OTHER, 400}}});
  CHECK(Load().BusyShare() == Approx(0.96));
}

TEST_CASE_METHOD(GpuJob, "a fall in utilisation ends kernel times though the split stays") {
  const GpuSide launching{{}, kBusy.busy};
  MarkedSteps(20, launching);
  Timed(kBusy);
  const auto [percent, source] =
      GENERATE(std::pair(95, GpuLoad::kKernelTimes), std::pair(30, GpuLoad::kMarks));
  script.launches = true;
  Read(3, percent);
  MarkedSteps(20, launching);
  CHECK(Load().source == source);
}

TEST_CASE_METHOD(GpuJob, "validation that keeps the GPU busy is math, though no timed step had any") {
  TimedSteps(kBusy);
  GpuSide validating = kBusy;
  validating.busy[pb::PHASE_EVAL] = 2000;
  MarkedSteps(1, validating);
  CHECK(Load().source == GpuLoad::kKernelTimes);
  CHECK(Charged(Account::kMath, pb::PHASE_EVAL)[0] == Approx(2 * kSecond));
}

TEST_CASE_METHOD(GpuJob, "validation that leaves the GPU idle takes none of training's utilisation") {
  const GpuSide launching{{}, kBusy.busy};
  const bool is_timed = GENERATE(false, true);
  const int readings = GENERATE(1, 3);
  script.launches = true;
  MarkedSteps(19, launching);
  if (is_timed) Timed(kBusy);
  Read(readings, 100);
  MarkedSteps(1, launching);
  Read(readings, 0);
  GpuSide validating = launching;
  validating.idle[pb::PHASE_EVAL] = 2000;
  MarkedSteps(1, validating);
  CHECK(Load().source == (is_timed ? GpuLoad::kKernelTimes : GpuLoad::kMarks));
  CHECK(Load().IdleNs() < kMillisecond);
  CHECK(Load().math_ns[pb::PHASE_EVAL] < kMillisecond);
  // One reading cannot say whose the work was.
  CHECK((Load().BusyShare() == Approx(1)) == (is_timed || readings > 1));
}

TEST_CASE_METHOD(GpuJob,
                 "readings that all cover validation say nothing of training, unless validation is slight") {
  const GpuSide falls_behind{{{pb::PHASE_FORWARD, 5}, {pb::PHASE_BACKWARD, 60}}, {{pb::PHASE_FORWARD, 35}}};
  const auto [validation_ms, idle_ms] = GENERATE(std::pair(2000, 0), std::pair(100, 35));
  MarkedSteps(20, falls_behind);
  Read(2, 2);
  GpuSide validating = falls_behind;
  validating.idle[pb::PHASE_EVAL] = validation_ms;
  MarkedSteps(1, validating);
  CHECK(Load().IdleNs() == Approx(21 * idle_ms * kMillisecond));
  CHECK(Load().idle_ns[pb::PHASE_EVAL] == Approx(validation_ms * kMillisecond));
}

TEST_CASE("a reading belongs to the step in which it was taken, though an earlier step's record follows it") {
  pb::Step validating;
  const PhaseTimes times = InNanoseconds({{pb::PHASE_EVAL, 2000}});
  validating.mutable_phase_ns()->Add(times.begin(), times.end());
  WaitingReadings readings;
  for (const uint64_t tenths : {95, 105, 125, 135}) readings.Add(tenths * kSecond / 10, 50);
  using Counts = std::pair<uint64_t, uint64_t>;
  const auto take = [&](uint64_t seconds, const pb::Step& step) {
    const Usage usage = readings.TakeFor(seconds * kSecond, step);
    return Counts(usage.gpu.count, usage.gpu_in_training.count);
  };
  CHECK(take(10, {}) == Counts(1, 1));
  CHECK(take(12, validating) == Counts(1, 0));
  // The first of these two still covers the validation's end.
  CHECK(take(14, {}) == Counts(2, 1));
}

TEST_CASE_METHOD(GpuJob, "without NVML, the loop's own code may be hidden by much work that outlasts it") {
  const auto [work_ms, idle_ms] = GENERATE(std::pair(30, 0), std::pair(5, 40));
  MarkedSteps(20, {{{pb::PHASE_BACKWARD, 10}, {pb::PHASE_OTHER, work_ms}}, {{pb::PHASE_OTHER, 40}}});
  CHECK(Load().IdleNs() == Approx(20 * idle_ms * kMillisecond));
}

TEST_CASE_METHOD(GpuJob, "without NVML, a GPU that keeps up with launches far apart may be busy with them") {
  const pb::Phase phase = GENERATE(pb::PHASE_FORWARD, pb::PHASE_OTHER);
  const auto [launches, idle_ms] =
      GENERATE(std::pair(0, 40), std::pair(1, 36), std::pair(20, 0), std::pair(1000, 40));
  script.launches_in_phase = launches;
  script.launches = true;
  MarkedSteps(20, {{}, {{phase, 40}}});
  CHECK(Load().IdleNs() == Approx(20 * idle_ms * kMillisecond));
  CHECK(Load().may_miss_work);
}

TEST_CASE_METHOD(GpuJob, "marks from before the steps began again do not vouch for kernel times") {
  const GpuSide starved{{{pb::PHASE_FORWARD, 40}}, {{pb::PHASE_DATA, 60}}};
  MarkedSteps(5, starved);
  pb::Step& first = *script.Next().mutable_step();
  first.set_starts_training(true);
  Timed(kBusy);
  CHECK(script.View().rank.gpu.Window().steps == 1);
  CHECK(script.View().rank.gpu.MarksOfWindow().steps == 0);
}

TEST_CASE_METHOD(GpuJob, "another tenant's utilisation does not end kernel times") {
  MarkedSteps(20, {{}, kBusy.busy});
  Timed(kBusy);
  for (int reading = 0; reading < 3; ++reading) {
    pb::GpuState& state = *script.Next().mutable_gpu_state();
    state.set_utilisation_percent(100);
    state.set_other_processes(1);
    state.set_other_utilisation_percent(50);
  }
  MarkedSteps(1, {{}, kBusy.busy});
  CHECK(Load().source == GpuLoad::kKernelTimes);
}

TEST_CASE_METHOD(GpuJob, "kernel times that saw a side stream stand while the marks stay as they were") {
  const GpuSide of_one_stream{{{pb::PHASE_FORWARD, 10}, {pb::PHASE_BACKWARD, 60}}, {{pb::PHASE_OTHER, 30}}};
  MarkedSteps(5, of_one_stream);
  Timed(kBusy);
  MarkedSteps(200, of_one_stream);
  CHECK(Load().BusyShare() == Approx(1));
}

TEST_CASE_METHOD(GpuJob, "a wait for a collective is in the phase that the marks find longer") {
  // Where the host waits for the collective in the same phase, the marks cannot be sure that the GPU was
  // busy.
  const bool host_waits = GENERATE(false, true);
  MarkedSteps(5, host_waits ? GpuSide{{{pb::PHASE_BACKWARD, 60}}, {{pb::PHASE_FORWARD, 40}}} : kBusy);
  pb::GpuStep& step = Timed({{{pb::PHASE_FORWARD, 10}, {pb::PHASE_BACKWARD, 60}}});
  step.set_exposed_comm_ns(30 * kMillisecond);
  step.set_busy_ns(100 * kMillisecond);
  CHECK(Load().source == GpuLoad::kKernelTimes);
  CHECK(Load().comm_ns[pb::PHASE_FORWARD] == Approx(150 * kMillisecond));
}

TEST_CASE_METHOD(GpuJob, "the lines of a profile that lies across two steps share the phase") {
  for (const auto& [stack, milliseconds] : {std::pair(1, 36), std::pair(2, 24)}) {
    MarkedSteps(1, kBusy);
    pb::GpuStep::Line& line = *Timed(kBusy).add_lines();
    line.set_stack(stack);
    line.set_phase(pb::PHASE_BACKWARD);
    line.set_duration_ns(milliseconds * kMillisecond);
  }
  using Lines = std::map<uint32_t, uint64_t>;
  CHECK(Charged(Account::kMath, pb::PHASE_BACKWARD) == Lines{{1, 72 * kMillisecond}, {2, 48 * kMillisecond}});

  SECTION("but not if only some steps have a further backward pass") {
    script.backward_passes = GENERATE(2, 5);
    MarkedSteps(1, kBusy);
    CHECK(Charged(Account::kMath, pb::PHASE_BACKWARD) == Lines{{0, 180 * kMillisecond}});
  }
}

}  // namespace
}  // namespace stallwatch
