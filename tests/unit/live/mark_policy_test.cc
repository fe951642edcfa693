#include "collector/live/gpu/mark_policy.h"

#include "proto/clock.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

struct MarkedLoop {
  MarkRate Run(int steps, uint64_t step_ms, uint64_t busy_ms) {
    pb::GpuStep step;
    step.set_span_ns(step_ms * kMillisecond);
    step.set_busy_ns(busy_ms * kMillisecond);
    MarkRate rate = MarkRate::kNone;
    for (int number = 0; number < steps; ++number) rate = policy.RateAfter(now_ns += step.span_ns(), step);
    return rate;
  }

  MarkPolicy policy;
  uint64_t now_ns = kSecond;
};

TEST_CASE_METHOD(MarkedLoop, "quick steps beside an idle GPU get fewer marks, until either changes") {
  CHECK(Run(200, 10, 0) == MarkRate::kFull);
  CHECK(Run(60'000, 10, 0) == MarkRate::kLow);
  SECTION("one busy step is no change") { CHECK(Run(1, 30, 25) == MarkRate::kLow); }
  SECTION("the GPU gets busy") { CHECK(Run(50, 10, 10) == MarkRate::kFull); }
  SECTION("steps get slow") { CHECK(Run(20, 500, 0) == MarkRate::kFull); }
}

TEST_CASE_METHOD(MarkedLoop, "a GPU that is busy in only some steps keeps its marks") {
  for (int round = 0; round < 100; ++round) {
    CHECK(Run(20, 4, 0) == MarkRate::kFull);
    CHECK(Run(1, 100, 96) == MarkRate::kFull);
  }
}

}  // namespace
}  // namespace stallwatch
