#include "collector/timeline/unmarked_steps.h"

#include <algorithm>

namespace stallwatch {
namespace {

constexpr double kMaxStepsOfRun = 64;
// The steps of one pace differ in length by less than this factor.
constexpr double kMaxFactorOfLikeSteps = 1.5;

double StepNs(const MarkedTimes& times) { return Share(Total(times.ByPhase()), times.steps); }

}  // namespace

UnmarkedSteps::Gap UnmarkedSteps::Before(const pb::GpuStep& step) {
  const MarkedTimes own = MarkedTimes::Of(step);
  Gap gap;
  if (step.paced_steps() > 1 && run_.steps > 0) {
    const auto steps = static_cast<double>(step.paced_steps() - 1);
    const double earlier_ns = StepNs(run_);
    const double later_ns = StepNs(own);
    double later_steps = 0;
    if (std::max(earlier_ns, later_ns) > kMaxFactorOfLikeSteps * std::min(earlier_ns, later_ns)) {
      const double gap_ns = static_cast<double>(step.paced_ns()) - later_ns;
      later_steps = std::clamp((gap_ns - steps * earlier_ns) / (later_ns - earlier_ns), 0.0, steps);
    }
    gap = {run_.For(steps - later_steps), own.For(later_steps)};
    run_ = {};
  }
  if (run_.steps >= kMaxStepsOfRun) run_ = run_.For(kMaxStepsOfRun / 2);
  run_.Add(own);
  return gap;
}

}  // namespace stallwatch
