#include "collector/steps/gpu_step_assembler.h"

#include <random>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

constexpr uint32_t kGemm = 1;
constexpr uint32_t kAllReduce = 2;
constexpr uint32_t kCopy = 0;
constexpr uint32_t kHostCopy = 3;

// Step N runs from N000 to N999: 200 of data, 300 of forward, 400 of backward, 100 of optimizer.
class Job {
 public:
  explicit Job(size_t most_waiting = GpuStepAssembler::kMaxWaitingItems)
      : assembler(
            7, [](uint32_t kernel) { return kernel == kAllReduce ? "ncclDevKernel_AllReduce" : "gemm"; },
            [this](const pb::Record& record) { written.push_back(record.gpu_step()); }, most_waiting) {}

  void Step(bool unfinished = false) {
    pb::Record record = NewRecord(7, now_ns_ += 1000);
    pb::Step& step = *record.mutable_step();
    step.mutable_phase_ns()->Resize(kPhaseCount, 0);
    for (const PhaseSpan span : {PhaseSpan{pb::PHASE_DATA, 200}, PhaseSpan{pb::PHASE_FORWARD, 300},
                                 PhaseSpan{pb::PHASE_BACKWARD, 400}, PhaseSpan{pb::PHASE_OPTIMIZER, 100}}) {
      step.set_phase_ns(span.phase, span.duration_ns);
      step.add_spans(span.Pack());
    }
    step.set_unfinished(unfinished);
    assembler.Add(record);
  }

  void Work(uint32_t kernel, uint64_t launch_ns, uint64_t start_ns, uint64_t end_ns,
            bool follows_sync = false, uint64_t stack = 0) {
    pb::Record record;
    pb::GpuWork::Item& item = *record.mutable_gpu_work()->add_items();
    item.set_kind(kernel == kCopy ? pb::GpuWork::COPY : pb::GpuWork::KERNEL);
    if (kernel == kHostCopy) item.set_kind(pb::GpuWork::HOST_COPY);
    item.set_kernel(kernel);
    item.set_stack(stack);
    item.set_launch_ns(launch_ns);
    item.set_start_ns(start_ns);
    item.set_duration_ns(end_ns - start_ns);
    item.set_follows_sync(follows_sync);
    assembler.Add(record);
  }

  void Timing(pb::GpuTiming::State state, uint64_t time_ns) {
    pb::Record record = NewRecord(7, time_ns);
    record.mutable_gpu_timing()->set_state(state);
    record.mutable_gpu_timing()->set_until_ns(time_ns);
    assembler.Add(record);
  }

  void Lose(uint64_t from_ns, uint64_t until_ns) {
    pb::Record record;
    record.mutable_gpu_timing()->set_state(pb::GpuTiming::LOST);
    record.mutable_gpu_timing()->set_from_ns(from_ns);
    record.mutable_gpu_timing()->set_until_ns(until_ns);
    assembler.Add(record);
  }

  std::vector<uint64_t> Numbers() const {
    std::vector<uint64_t> numbers;
    numbers.reserve(written.size());
    for (const pb::GpuStep& step : written) numbers.push_back(step.step());
    return numbers;
  }

  std::vector<pb::GpuStep> written;
  GpuStepAssembler assembler;

 private:
  uint64_t now_ns_ = 1000;
};

TEST_CASE("GPU time goes to the phase that launched it, and idle time to the phase that the host was in") {
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  job.Work(kGemm, 1210, 1220, 1700);  // runs on into the host's backward
  job.Work(kGemm, 1600, 1700, 1950);
  job.Work(kCopy, 2205, 2250, 2300, /*follows_sync=*/true);
  job.Step();
  job.Step();
  CHECK(job.written.empty());
  job.Timing(pb::GpuTiming::DELIVERED, 3000);

  REQUIRE(job.Numbers() == std::vector<uint64_t>{1, 2});
  const pb::GpuStep& first = job.written[0];
  CHECK(first.kernels() == 2);
  CHECK(first.span_ns() == 730);
  CHECK(first.busy_ns() == 730);
  CHECK(first.phase_ns(pb::PHASE_FORWARD) == 480);
  CHECK(first.phase_ns(pb::PHASE_BACKWARD) == 250);
  CHECK(first.top_kernels(0).phase() == pb::PHASE_FORWARD);
  const pb::GpuStep& second = job.written[1];
  CHECK(second.kernels() == 0);
  CHECK(second.span_ns() == 350);
  CHECK(ToPhaseTimes(second.idle_ns()) == PhaseTimes{0, 200, 50, 0, 50});
  CHECK(second.idle_after_sync_ns() == 100);
}

TEST_CASE("communication is exposed where no compute kernel overlaps it") {
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  job.Work(kGemm, 1500, 1500, 1700);
  job.Work(kAllReduce, 1510, 1600, 1900);
  job.Work(kCopy, 1520, 1750, 1800);
  job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 2000);
  REQUIRE(job.written.size() == 1);
  CHECK(job.written[0].comm_ns() == 300);
  CHECK(job.written[0].exposed_comm_ns() == 200);
  CHECK(job.written[0].phase_ns(pb::PHASE_BACKWARD) == 250);
}

TEST_CASE(
    "a copy from the host is exposed where nothing else runs, and work goes to the line that launched it") {
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  job.Work(kHostCopy, 1100, 1100, 1300);
  job.Work(kGemm, 1250, 1250, 1400, false, /*stack=*/5);
  job.Work(kGemm, 1260, 1400, 1450, false, /*stack=*/5);
  job.Work(kGemm, 1600, 1600, 1900, false, /*stack=*/5);
  job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 2000);
  REQUIRE(job.written.size() == 1);
  const pb::GpuStep& step = job.written[0];
  CHECK(step.host_copy_ns(pb::PHASE_DATA) == 200);
  CHECK(step.exposed_copy_ns() == 150);
  REQUIRE(step.lines_size() == 2);
  CHECK(std::tuple(step.lines(0).stack(), step.lines(0).phase(), step.lines(0).duration_ns()) ==
        std::tuple(5U, pb::PHASE_BACKWARD, 300U));
  CHECK(std::tuple(step.lines(1).stack(), step.lines(1).phase(), step.lines(1).duration_ns()) ==
        std::tuple(5U, pb::PHASE_FORWARD, 200U));
}

TEST_CASE("a step whose work ends long after it is as long as that work") {
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  for (uint64_t step = 0; step < 3; ++step) {
    job.Work(kGemm, 1000 + 1000 * step, 1000 + 9000 * step, 10000 + 9000 * step);
    job.Step();
  }
  job.Timing(pb::GpuTiming::DELIVERED, 4000);
  REQUIRE(job.written.size() == 3);
  for (const pb::GpuStep& step : job.written) {
    CHECK(step.lag_ns() == 8000 * step.step());
    CHECK(step.paced_ns() == 9000);
  }
}

TEST_CASE("work that was queued before the first step is no part of it") {
  Job job;
  job.Timing(pb::GpuTiming::ON, 0);
  job.Work(kGemm, 1, 1000, 6000);
  job.Work(kGemm, 1300, 6000, 8000);
  job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 2000);
  REQUIRE(job.Numbers() == std::vector<uint64_t>{0, 1});
  CHECK(job.written[0].busy_ns() == 5000);
  CHECK(job.written[1].busy_ns() == 2000);
  CHECK(job.written[1].paced_ns() == 2000);
}

TEST_CASE("lost work costs its step, and the next one too if the end of the work is unknown") {
  const bool loses_last = GENERATE(false, true);
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  const uint64_t lost_ns = loses_last ? 2600 : 2300;
  for (uint64_t at_ns = 1000; at_ns < 5000; at_ns += 1000) {
    if (at_ns + 300 != lost_ns) job.Work(kGemm, at_ns + 300, at_ns + 300, at_ns + 600);
    if (at_ns + 600 != lost_ns) job.Work(kGemm, at_ns + 600, at_ns + 600, at_ns + 1300);
    job.Step();
  }
  job.Lose(lost_ns, lost_ns + 1);
  job.Timing(pb::GpuTiming::DELIVERED, 5000);
  CHECK(job.Numbers() == (loses_last ? std::vector<uint64_t>{1, 4} : std::vector<uint64_t>{1, 3, 4}));
  for (const pb::GpuStep& step : job.written) {
    CHECK(step.busy_ns() == 1000);
    CHECK(step.span_ns() == 1000);
  }
}

TEST_CASE("only steps that were timed throughout are written") {
  Job job;
  job.Step();
  job.Timing(pb::GpuTiming::ON, 2500);
  job.Work(kGemm, 2600, 2600, 2900);
  job.Work(kGemm, 3300, 3300, 3400);
  job.Work(kGemm, 4300, 4300, 4400);
  job.Timing(pb::GpuTiming::OFF, 4500);
  for (int step = 2; step <= 5; ++step) job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 4500);
  job.Timing(pb::GpuTiming::ON, 6000);
  job.Step();
  job.Work(kGemm, 6300, 6300, 6400);
  job.Timing(pb::GpuTiming::OFF, 7000);
  job.Timing(pb::GpuTiming::DELIVERED, 7000);

  REQUIRE(job.Numbers() == std::vector<uint64_t>{3, 6});
  CHECK(job.written[0].span_ns() == 500);  // the end of step 2's work is known
  CHECK(job.written[1].span_ns() == 100);  // that of step 5's is not
}

TEST_CASE("work after the last step is written at the end, unless timing was taken away") {
  const bool taken_away = GENERATE(false, true);
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  job.Step();
  job.Work(kGemm, 0, 2300, 2400);
  job.Timing(pb::GpuTiming::DELIVERED, 2500);
  if (taken_away) job.Timing(pb::GpuTiming::GONE, 2600);
  job.Step(/*unfinished=*/true);
  job.assembler.Finish();
  REQUIRE(job.written.size() == (taken_away ? 1 : 2));
  CHECK(job.written.back().kernels() == (taken_away ? 0 : 1));
}

TEST_CASE("too much waiting work costs its steps, but not later ones") {
  Job job(/*most_waiting=*/64);
  job.Timing(pb::GpuTiming::ON, 1000);
  for (uint64_t time_ns = 1200; time_ns < 1300; ++time_ns) job.Work(kGemm, time_ns, time_ns, time_ns + 1);
  job.Work(kGemm, 2300, 2300, 2400);
  job.Step();
  job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 3000);
  REQUIRE(job.Numbers() == std::vector<uint64_t>{2});
  CHECK(job.written[0].kernels() == 1);

  for (int step = 3; step <= 20; ++step) job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 21000);
  CHECK(job.Numbers() == std::vector<uint64_t>{2, 17, 18, 19, 20});
}

TEST_CASE("steps add up to the whole, however streams overlap") {
  std::mt19937 random(GENERATE(1, 2, 3));
  Job job;
  job.Timing(pb::GpuTiming::ON, 1000);
  std::vector<std::array<bool, 3>> running(15000);
  for (int count = 0; count < 60; ++count) {
    const uint32_t kernel = random() % 3;
    const uint64_t launch_ns = 1000 + random() % 10000;
    const uint64_t start_ns = launch_ns + random() % 2500;
    const uint64_t end_ns = start_ns + 1 + random() % 400;
    job.Work(kernel, launch_ns, start_ns, end_ns);
    for (uint64_t time_ns = start_ns; time_ns < end_ns; ++time_ns) running[time_ns][kernel] = true;
  }
  for (int step = 1; step <= 10; ++step) job.Step();
  job.Timing(pb::GpuTiming::DELIVERED, 11000);

  uint64_t busy_ns = 0, exposed_ns = 0;
  for (const pb::GpuStep& step : job.written) {
    CHECK(step.span_ns() == step.busy_ns() + Total(ToPhaseTimes(step.idle_ns())));
    busy_ns += step.busy_ns();
    exposed_ns += step.exposed_comm_ns();
  }
  const auto count = [&](auto holds) { return static_cast<uint64_t>(std::ranges::count_if(running, holds)); };
  CHECK(busy_ns == count([](const auto& is) { return is[kGemm] || is[kAllReduce] || is[kCopy]; }));
  CHECK(exposed_ns == count([](const auto& is) { return is[kAllReduce] && !is[kGemm]; }));
}

}  // namespace
}  // namespace stallwatch
