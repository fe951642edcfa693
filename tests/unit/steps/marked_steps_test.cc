#include "collector/steps/marked_steps.h"

#include <ranges>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

// A host and its GPU. Each step has a forward and a backward phase, whose work is queued as they begin.
class MarkedJob {
 public:
  struct Plan {
    uint64_t host_ms;  // for each phase
    uint64_t forward_ms;
    uint64_t backward_ms;
    bool has_marks = true;
  };

  explicit MarkedJob(uint64_t queued_ms = 0)
      : steps_(7, [this](const pb::Record& record) { written.push_back(record.gpu_step()); }) {
    Read();
    gpu_ns_ = host_ns_ + queued_ms * kMillisecond;
    Mark(true);
  }

  void Step(const Plan& plan) {
    pb::Step step;
    step.mutable_phase_ns()->Resize(kPhaseCount, 0);
    for (const auto& [phase, work_ms] :
         {std::pair(pb::PHASE_FORWARD, plan.forward_ms), {pb::PHASE_BACKWARD, plan.backward_ms}}) {
      const uint64_t span_ns = plan.host_ms * kMillisecond + std::exchange(waiting_ns_, 0);
      gpu_ns_ = std::max(gpu_ns_, host_ns_) + work_ms * kMillisecond;
      host_ns_ += span_ns;
      step.set_phase_ns(phase, span_ns);
      step.add_spans(PhaseSpan{phase, span_ns}.Pack());
      Mark(plan.has_marks);
    }
    pb::Record record = NewRecord(7, host_ns_);
    *record.mutable_step() = step;
    steps_.Add(record);
  }

  // Hands the marks over once the GPU has passed them all.
  void Read() {
    pb::Record record = NewRecord(7, std::max(gpu_ns_, host_ns_));
    *record.mutable_gpu_marks() = std::exchange(marks, {});
    steps_.Add(record);
  }

  // The host waits for the GPU in the step's first phase.
  void StepThatWaits(const Plan& plan) {
    waiting_ns_ = SaturatingSub(gpu_ns_, host_ns_);
    Step(plan);
  }

  std::vector<uint64_t> Numbers() const {
    std::vector<uint64_t> numbers;
    std::ranges::transform(written, std::back_inserter(numbers), &pb::GpuStep::step);
    return numbers;
  }

  std::vector<pb::GpuStep> written;
  pb::GpuMarks marks;

 private:
  void Mark(bool is_placed) {
    const bool follows_gap = !std::exchange(was_placed_, is_placed);
    if (!is_placed) return;
    pb::GpuMarks::Mark& mark = *marks.add_marks();
    mark.set_boundary_ns(host_ns_);
    mark.set_follows_gap(follows_gap);
    const uint64_t passed_ns = std::max(gpu_ns_, host_ns_);
    if (passed_ns_ != 0) mark.set_elapsed_ns(passed_ns - passed_ns_);
    passed_ns_ = passed_ns;
  }

  MarkedSteps steps_;
  uint64_t host_ns_ = kSecond;
  uint64_t gpu_ns_ = 0;
  uint64_t passed_ns_ = 0;
  uint64_t waiting_ns_ = 0;
  bool was_placed_ = false;
};

TEST_CASE("marks give the GPU's step and phases to a host that runs far ahead") {
  MarkedJob job;
  for (int step = 0; step < 10; ++step) job.Step({.host_ms = 1, .forward_ms = 30, .backward_ms = 60});
  CHECK(job.written.empty());
  job.Read();
  REQUIRE(job.written.size() == 10);
  for (const pb::GpuStep& step : job.written | std::views::drop(1)) {
    CHECK(step.from_marks());
    CHECK(step.phase_ns(pb::PHASE_FORWARD) == 30 * kMillisecond);
    CHECK(step.phase_ns(pb::PHASE_BACKWARD) == 60 * kMillisecond);
    CHECK(step.paced_ns() == 90 * kMillisecond);
    CHECK(step.lag_ns() == step.step() * 88 * kMillisecond);
  }
}

TEST_CASE("marks claim no work for a GPU that keeps up with its host") {
  MarkedJob job;
  for (int step = 0; step < 10; ++step) {
    job.Step({.host_ms = 10, .forward_ms = 1, .backward_ms = 2});
    job.Read();
  }
  REQUIRE(job.written.size() == 10);
  for (const pb::GpuStep& step : job.written) {
    CHECK(step.busy_ns() + step.lag_ns() == 0);
    CHECK(step.paced_ns() == 20 * kMillisecond);
  }
}

TEST_CASE("steps without marks get no phases, and their pace is known from the next that has them") {
  MarkedJob job;
  for (int step = 1; step <= 10; ++step)
    job.Step({.host_ms = 1, .forward_ms = 30, .backward_ms = 60, .has_marks = step < 3 || step > 7});
  job.Read();
  REQUIRE(job.Numbers() == std::vector<uint64_t>{1, 2, 9, 10});
  CHECK(job.written[2].busy_ns() == 90 * kMillisecond);
  CHECK(job.written[2].paced_steps() == 7);
  CHECK(job.written[2].paced_ns() == 630 * kMillisecond);
}

TEST_CASE("work that was queued before the first mark is in no step's pace, though it shows only later") {
  MarkedJob job(/*queued_ms=*/5000);
  const MarkedJob::Plan plan{.host_ms = 1, .forward_ms = 30, .backward_ms = 60};
  for (int round = 0; round < 3; ++round) {
    for (int step = 0; step < 4; ++step) job.Step(plan);
    job.Read();
    job.StepThatWaits(plan);
  }
  REQUIRE(job.written.size() >= 12);
  for (const pb::GpuStep& step : job.written)
    CHECK(step.paced_ns() == Approx(step.paced_steps() * 90 * kMillisecond).epsilon(0.02));
}

// Forward runs on the second GPU and backward on the first, for 30 ms each. The host queues a step in 2 ms at
// first, and at the GPUs' pace once it is 100 steps ahead. Only the first GPU is ever seen short of a mark.
TEST_CASE("two GPUs count as one, and their clocks stay together in a loop that never waits") {
  constexpr uint64_t kWorkNs = 30 * kMillisecond;
  std::vector<pb::GpuStep> written;
  MarkedSteps steps(7, [&](const pb::Record& record) { written.push_back(record.gpu_step()); });
  uint64_t host_ns = kSecond;
  uint64_t done_ns = host_ns;
  uint64_t passed_ns[2] = {host_ns, host_ns};
  const auto mark_both = [&](std::optional<uint32_t> worker) {
    pb::Record record = NewRecord(7, done_ns + kMillisecond);
    for (const uint32_t device : {0U, 1U}) {
      pb::GpuMarks::Mark& mark = *record.mutable_gpu_marks()->add_marks();
      mark.set_boundary_ns(host_ns);
      mark.set_device(device);
      mark.set_has_more_devices(device == 0);
      if (!worker) continue;
      const uint64_t now_ns = device == *worker ? done_ns : std::max(passed_ns[device], host_ns);
      mark.set_elapsed_ns(now_ns - passed_ns[device]);
      passed_ns[device] = now_ns;
      if (device == 0) mark.set_unreached_ns(now_ns);
    }
    steps.Add(record);
  };

  pb::Record beginning = NewRecord(7, host_ns);
  beginning.mutable_gpu_marks()->set_begins(true);
  steps.Add(beginning);
  mark_both(std::nullopt);
  for (int number = 1; number <= 3000; ++number) {
    const uint64_t span_ns = number <= 100 ? kMillisecond : kWorkNs;
    pb::Record record = NewRecord(7, host_ns + 2 * span_ns);
    record.mutable_step()->mutable_phase_ns()->Resize(kPhaseCount, 0);
    for (const auto& [phase, worker] : {std::pair(pb::PHASE_FORWARD, 1U), {pb::PHASE_BACKWARD, 0U}}) {
      host_ns += span_ns;
      done_ns += kWorkNs;
      record.mutable_step()->set_phase_ns(phase, span_ns);
      record.mutable_step()->add_spans(PhaseSpan{phase, span_ns}.Pack());
      mark_both(worker);
    }
    steps.Add(record);
  }
  REQUIRE(written.size() == 3000);
  CHECK(written.back().devices() == 0b11);
  CHECK(written.back().phase_ns(pb::PHASE_FORWARD) == Approx(kWorkNs).epsilon(0.01));
  CHECK(written.back().phase_ns(pb::PHASE_BACKWARD) == Approx(kWorkNs).epsilon(0.01));
}

TEST_CASE("a mark that cannot be compared with the one before it costs one step") {
  MarkedJob job;
  for (int step = 1; step <= 4; ++step) job.Step({.host_ms = 10, .forward_ms = 1, .backward_ms = 2});
  job.marks.mutable_marks(3)->clear_elapsed_ns();
  job.Read();
  CHECK(job.Numbers() == std::vector<uint64_t>{1, 3, 4});
}

}  // namespace
}  // namespace stallwatch
