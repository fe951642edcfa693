#include "collector/timeline/mark_weights.h"

#include "proto/clock.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

struct MarkedJob {
  void Skip(uint64_t steps, uint64_t step_ms) {
    skipped_steps = steps;
    skipped_ms = steps * step_ms;
  }

  // Returns the weights of a run of marked steps.
  std::vector<uint64_t> Mark(int steps, uint64_t step_ms) {
    std::vector<uint64_t> given;
    for (int number = 0; number < steps; ++number) {
      pb::GpuStep step;
      step.set_span_ns(step_ms * kMillisecond);
      step.set_paced_steps(1 + std::exchange(skipped_steps, 0));
      step.set_paced_ns((step_ms + std::exchange(skipped_ms, 0)) * kMillisecond);
      given.push_back(weights.Next(step));
    }
    return given;
  }

  MarkWeights weights;
  uint64_t skipped_steps = 0;
  uint64_t skipped_ms = 0;
};

TEST_CASE_METHOD(MarkedJob, "a run of marked steps shares the unmarked ones before it") {
  CHECK(Mark(4, 2) == std::vector<uint64_t>{1, 1, 1, 1});
  Skip(402, 2);
  CHECK(Mark(5, 2) == std::vector<uint64_t>{101, 101, 102, 102, 1});
}

TEST_CASE_METHOD(MarkedJob, "what a short run has not taken goes to the next") {
  Mark(4, 2);
  Skip(400, 2);
  Mark(2, 2);
  Skip(100, 2);
  CHECK(Mark(2, 2) == std::vector<uint64_t>{151, 151});
}

TEST_CASE_METHOD(MarkedJob, "slow steps do not stand for the many quick ones before them") {
  Mark(2, 2);
  Skip(400, 2);
  CHECK(Mark(3, 200) == std::vector<uint64_t>{5, 5, 1});
}

}  // namespace
}  // namespace stallwatch
