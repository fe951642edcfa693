#include "collector/live/gpu/kernel_time_policy.h"

#include "collector/base/phases.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

struct Loop {
  uint64_t step_ms = 100;
  uint64_t waiting_ms = 80;
  uint64_t in_launch_ms = 0;
  uint64_t launches = 200;
  uint64_t syncs = 1;
  double slowdown_while_timed = 1;
  double slowdown_afterwards = 1;
  uint64_t queued_ms = 0;  // as marks show it
  // By the marks, the GPU idles for at most this long in the phase that launches, and in one that does not.
  uint64_t idle_ms = 0;
  uint64_t logging_ms = 0;
  std::optional<uint32_t> utilisation_percent;
  bool loses_records = false;
};

// A process that does what the policy wants, at its next step.
struct Job {
  explicit Job(GpuTimingMode mode = GpuTimingMode::kAuto) : policy(mode) {}

  void Run(const Loop& loop, uint64_t seconds) {
    for (const uint64_t end_ns = now_ns + seconds * kSecond; now_ns < end_ns;) Step(loop);
  }

  void Step(const Loop& loop) {
    if (is_on != (policy.wanted() != KernelTimes::kNo)) {
      is_on = !is_on;
      windows += is_on ? 1 : 0;
      if (is_on) first_timed_steps.push_back(steps);
      pb::GpuTiming timing;
      timing.set_state(is_on ? pb::GpuTiming::ON : pb::GpuTiming::OFF);
      policy.AddTiming(now_ns + 1, timing);
      if (is_on) asked.push_back(policy.wanted());
      timing.set_state(pb::GpuTiming::LOST);
      if (is_on && loop.loses_records) policy.AddTiming(now_ns + 1, timing);
    }
    const double slowdown = is_on ? loop.slowdown_while_timed : windows > 0 ? loop.slowdown_afterwards : 1;
    const auto step_ns = static_cast<uint64_t>(loop.step_ms * kMillisecond * slowdown);
    pb::Step step;
    step.add_phase_ns(step_ns);
    const auto count = [&](uint32_t counter, uint64_t value) {
      if (value == 0) return;
      pb::Count& added = *step.add_counts();
      added.set_counter(counter);
      added.set_value(value);
    };
    count(pb::WAIT_GPU, loop.waiting_ms * kMillisecond);
    count(pb::COUNTER_LAUNCHES, loop.launches);
    count(pb::COUNTER_SYNCS, loop.syncs);
    policy.AddLaunchSample(loop.in_launch_ms * kMillisecond);
    pb::GpuStep marked;
    marked.set_from_marks(true);
    marked.set_busy_ns(loop.queued_ms * kMillisecond);
    marked.add_idle_ns(loop.idle_ms * kMillisecond);
    marked.add_idle_ns(loop.logging_ms * kMillisecond);
    if (loop.queued_ms > 0) policy.AddGpuStep(marked);
    pb::GpuState state;
    if (loop.utilisation_percent) state.set_utilisation_percent(*loop.utilisation_percent);
    policy.AddGpuState(state);
    policy.AddStep(now_ns += step_ns, step);
    timed_ns += is_on ? step_ns : 0;
    ++steps;
  }

  KernelTimePolicy policy;
  uint64_t now_ns = kSecond;
  uint64_t timed_ns = 0;
  uint64_t steps = 0;
  std::vector<uint64_t> first_timed_steps;
  std::vector<KernelTimes> asked;
  int windows = 0;
  bool is_on = false;
};

// Two ranks of a host.
struct Peers {
  Peers() {
    one.policy.KeepStepWithPeers(plan, 1);
    other.policy.KeepStepWithPeers(plan, 2);
  }

  void Run(const Loop& of_one, const Loop& of_other, int lead) {
    constexpr int kSteps = 3000;
    for (int step = 0; step < kSteps + lead; ++step) {
      if (step < kSteps) one.Step(of_one);
      if (step == 0 || step > lead) other.Step(of_other);
    }
  }

  TimingPlan plan;
  Job one;
  Job other;
};

TEST_CASE("a host's ranks are timed on the same steps, though one runs ahead or their paces differ") {
  Peers ranks;
  // Alone, these two paces would have periods of 512 and 256 steps.
  ranks.Run({.step_ms = 100}, {.step_ms = 125}, /*lead=*/GENERATE(0, 3, 40));
  CHECK(ranks.one.windows > 2);
  CHECK(ranks.one.first_timed_steps == ranks.other.first_timed_steps);
}

TEST_CASE("no rank is timed if one cannot hide the cost") {
  Peers ranks;
  ranks.Run({}, {.waiting_ms = 0}, 0);
  CHECK(ranks.one.windows + ranks.other.windows == 0);
  CHECK(ranks.one.policy.BlindSpot(false, true).find("could slow a rank") != std::string::npos);
}

TEST_CASE("all ranks stop once timing has slowed one") {
  Peers ranks;
  ranks.Run({}, {.slowdown_while_timed = 1.2}, 0);
  CHECK(ranks.one.windows == 1);
  CHECK(ranks.other.windows == 1);
}

TEST_CASE("a rank that uses no GPU does not keep the others from being timed") {
  Peers ranks;
  ranks.Run({}, {.waiting_ms = 0, .launches = 0}, 0);
  CHECK(ranks.one.windows > 2);
}

TEST_CASE("hosts choose the same steps, though their paces differ a little") {
  Peers here;
  Peers there;
  here.Run({.step_ms = 98}, {.step_ms = 98}, 0);
  there.Run({.step_ms = 103}, {.step_ms = 103}, 0);
  CHECK(here.one.windows > 2);
  CHECK(here.one.first_timed_steps == there.one.first_timed_steps);
}

TEST_CASE("a host that waits for the GPU is timed soon, again later, and for a small share of the run") {
  Job job;
  job.Run({}, 2);
  CHECK(job.windows == 1);
  job.Run({}, 598);
  CHECK(job.windows > 10);
  CHECK(Share(job.timed_ns, job.now_ns) < 0.05);
  CHECK(job.policy.BlindSpot(false, true).empty());
}

TEST_CASE("a host that waits in a full launch queue is timed") {
  Job job;
  job.Run({.waiting_ms = 0, .in_launch_ms = 80, .syncs = 0}, 2);
  CHECK(job.windows == 1);
}

TEST_CASE("a host that never waits is timed if its GPU is behind, or if it launches little") {
  Job job;
  job.Run(GENERATE(Loop{.waiting_ms = 0, .syncs = 0, .queued_ms = 90}, Loop{.waiting_ms = 0, .launches = 50}),
          2);
  CHECK(job.windows == 1);
}

TEST_CASE("a host whose GPU falls behind is timed only if that GPU hardly waits for launches") {
  Loop loop{.launches = 600, .queued_ms = 40, .idle_ms = 60};
  bool is_timed = true;
  SECTION("by NVML") { loop.utilisation_percent = 98; }
  SECTION("by the marks alone") { loop.idle_ms = 2; }
  SECTION("since it can idle only in a phase without launches") {
    loop.idle_ms = 0;
    loop.logging_ms = 19;
  }
  SECTION("though it waits for logging") {
    loop.utilisation_percent = 80;
    loop.logging_ms = 19;
  }
  SECTION("and not if NVML says that it does") {
    loop.utilisation_percent = GENERATE(77, 85, 95);
    is_timed = false;
  }
  SECTION("and not if the host only just keeps up") {
    loop.utilisation_percent = 98;
    loop.waiting_ms = 11;
    is_timed = false;
  }
  SECTION("and not if that is unknown") { is_timed = false; }
  SECTION("and not if the host never waits, so that launches delay its logging") {
    loop = {.waiting_ms = 0, .launches = 600, .queued_ms = 40, .logging_ms = 19, .utilisation_percent = 80};
    is_timed = false;
  }
  Job job;
  job.Run(loop, 5);
  CHECK(job.windows == (is_timed ? 1 : 0));
}

TEST_CASE("one long kernel does not get a launch-bound loop timed") {
  const Loop loop{.step_ms = 5, .waiting_ms = 0, .syncs = 0, .queued_ms = 1, .idle_ms = 4};
  Job job;
  job.Step(loop);
  pb::GpuStep late;
  late.set_from_marks(true);
  late.set_lag_ns(60 * kMillisecond);
  job.policy.AddGpuStep(late);
  job.Run(loop, 5);
  CHECK(job.windows == 0);
}

TEST_CASE("only the first window of a young job is one that an old CUPTI may take") {
  Job young;
  young.Run({}, 40);
  CHECK(young.asked == std::vector{KernelTimes::kEarlyWindow, KernelTimes::kLaterWindow});

  Job old;
  old.Run({.waiting_ms = 0}, 700);
  old.Run({}, 5);
  CHECK(old.asked == std::vector{KernelTimes::kLaterWindow});
}

TEST_CASE("timing outlasts a window that has lost records, but not three in a row") {
  Job job;
  job.Run({.loses_records = true}, 5);
  job.Run({}, 100);
  CHECK(job.windows == 4);
  job.Run({.loses_records = true}, 600);
  CHECK(job.windows == 7);
  CHECK_THAT(job.policy.BlindSpot(false, false), HasText("kept losing records"));
}

TEST_CASE("always takes windows once a graph has been made, whatever they cost") {
  Job job(GpuTimingMode::kAlways);
  job.policy.NoteGraphs();
  job.Run({.waiting_ms = 0, .slowdown_while_timed = 2}, 600);
  CHECK(job.windows > 10);
  CHECK(Share(job.timed_ns, job.now_ns) < 0.06);
}

TEST_CASE("a host that CUPTI would slow is not timed, and the report says so") {
  const Loop loop = GENERATE(Loop{.waiting_ms = 0},
                             Loop{.waiting_ms = 0, .in_launch_ms = 50, .launches = 10'000},  // launch-bound
                             Loop{.waiting_ms = 60, .syncs = 8000},        // each returns at once
                             Loop{.waiting_ms = 20, .launches = 10'000});  // too little to hide behind
  Job job;
  job.Run(loop, 60);
  CHECK(job.windows == 0);
  CHECK(job.policy.BlindSpot(false, false).empty());
  CHECK(job.policy.BlindSpot(false, true).find("could slow it") != std::string::npos);
}

TEST_CASE("timing stops for good once it has slowed the steps") {
  const Loop loop = GENERATE(Loop{.slowdown_while_timed = 1.2}, Loop{.slowdown_afterwards = 1.05});
  Job job;
  job.Run(loop, 300);
  CHECK(job.windows == 1);
  CHECK_FALSE(job.is_on);
  CHECK(job.policy.BlindSpot(false, false).find("slower") != std::string::npos);
}

TEST_CASE("a host that only begins to wait in a full queue is not taken to have been slowed") {
  Job job;
  job.Run(
      {.waiting_ms = 0, .in_launch_ms = 80, .syncs = 0, .slowdown_while_timed = 3, .slowdown_afterwards = 3},
      100);
  CHECK(job.windows >= 2);
}

TEST_CASE("a cost within the budget does not stop timing") {
  Job job;
  job.Run({.slowdown_while_timed = 1.08, .slowdown_afterwards = 1.02}, 100);
  CHECK(job.windows >= 3);
}

TEST_CASE("steps that slow down by themselves are timed again at once") {
  Job job;
  job.Run({}, 5);
  job.Run({.step_ms = 200, .waiting_ms = 180}, 5);
  CHECK(job.windows == 2);
  CHECK(job.policy.BlindSpot(false, false).empty());
}

TEST_CASE("a host that stops waiting for the GPU is not timed for the waits that came before") {
  Job job;
  job.Run({}, 5);
  // The change falls on each place within a group of steps.
  for (int more = GENERATE(0, 1, 2, 3, 4); more > 0; --more) job.Step({});
  job.Run({.step_ms = 10, .waiting_ms = 0}, 100);
  CHECK(job.windows == 1);
}

TEST_CASE("always and off do not look at the steps") {
  Job always(GpuTimingMode::kAlways);
  CHECK(always.policy.wanted() == KernelTimes::kYes);
  always.Run({.waiting_ms = 0, .slowdown_while_timed = 2}, 10);
  CHECK(always.policy.wanted() == KernelTimes::kYes);

  Job off(GpuTimingMode::kOff);
  off.Run({}, 10);
  CHECK(off.windows == 0);
  CHECK_FALSE(off.policy.BlindSpot(false, false).empty());
}

}  // namespace
}  // namespace stallwatch
