#include "collector/timeline/unmarked_steps.h"

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

struct MarkedJob {
  void Run(int steps, uint64_t busy_ms, uint64_t idle_ms, bool is_marked) {
    for (int number = 0; number < steps; ++number) {
      ++unpaced_steps;
      unpaced_ms += busy_ms + idle_ms;
      if (!is_marked) continue;
      pb::GpuStep step;
      step.add_phase_ns(busy_ms * kMillisecond);
      step.add_idle_ns(idle_ms * kMillisecond);
      step.set_paced_steps(std::exchange(unpaced_steps, 0));
      step.set_paced_ns(std::exchange(unpaced_ms, 0) * kMillisecond);
      const UnmarkedSteps::Gap gap = unmarked.Before(step);
      for (const MarkedTimes& times : {gap.like_earlier, gap.like_later, MarkedTimes::Of(step)})
        sum.Add(times);
    }
  }

  void CheckSum(double steps, double busy_ms, double idle_ms) const {
    CHECK(sum.steps == Approx(steps));
    CHECK(Total(sum.busy_ns) == Approx(busy_ms * kMillisecond));
    CHECK(Total(sum.idle_ns) == Approx(idle_ms * kMillisecond));
  }

  UnmarkedSteps unmarked;
  MarkedTimes sum;
  uint64_t unpaced_steps = 0;
  uint64_t unpaced_ms = 0;
};

TEST_CASE_METHOD(MarkedJob, "unmarked steps are like the run before them") {
  Run(100, 1, 3, true);
  Run(400, 1, 3, false);
  Run(2, 1, 3, true);
  CheckSum(502, 502, 1506);
}

TEST_CASE_METHOD(MarkedJob, "a gap in which steps slow down holds both kinds") {
  Run(8, 0, 2, true);
  Run(400, 0, 2, false);
  Run(6, 200, 0, false);
  Run(3, 200, 0, true);
  CheckSum(417, 1800, 816);
}

TEST_CASE_METHOD(MarkedJob, "a gap in which steps speed up holds both kinds") {
  Run(8, 20, 0, true);
  Run(10, 20, 0, false);
  Run(100, 0, 2, false);
  Run(1, 0, 2, true);
  CheckSum(119, 360, 202);
}

TEST_CASE_METHOD(MarkedJob, "a pause in a gap is not taken for more of the GPU's work") {
  Run(8, 3, 1, true);
  Run(99, 3, 1, false);
  Run(1, 3, 1000, false);
  Run(1, 3, 1, true);
  CheckSum(109, 327, 109);
}

}  // namespace
}  // namespace stallwatch
