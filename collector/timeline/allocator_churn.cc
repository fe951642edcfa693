#include "collector/timeline/allocator_churn.h"

#include <algorithm>

namespace stallwatch {

double GainInStep(const Rank& rank, const StepAggregate& steps, uint64_t AllocatorPoint::* total) {
  const auto& points = rank.gpu.allocator;
  const auto first = std::ranges::lower_bound(points, steps.first_step + 1, {}, &AllocatorPoint::step);
  if (first == points.end()) return 0;
  return Share(SaturatingSub(points.back().*total, (*first).*total),
               SaturatingSub(rank.current_step(), first->step));
}

bool CallsCudaFree(const StepAggregate& steps) {
  return steps.PerStep(steps.Count(pb::COUNTER_FREES)) >= kMinFreesOfLoop;
}

double FreesInStep(const Rank& rank, const StepAggregate& steps) {
  return CallsCudaFree(steps) ? steps.PerStep(steps.Count(pb::COUNTER_FREES))
                              : GainInStep(rank, steps, &AllocatorPoint::frees);
}

}  // namespace stallwatch
