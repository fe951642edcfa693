#include "collector/timeline/allocator_churn.h"

#include <algorithm>

#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// An H100 clears a GiB in 2.7 ms.
constexpr double kClearedBytesInNs = 400;

}  // namespace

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

bool UnmapsSegments(const Rank& rank, const StepAggregate& steps) {
  return !CallsCudaFree(steps) && FreesInStep(rank, steps) >= kMinFreesOfLoop;
}

uint64_t ClearingNs(const StepAggregate& steps) {
  if (!CallsCudaFree(steps)) return 0;
  // Calls reach the sums later than their steps, so only their mean size is taken from them.
  const Weight calls = Sum(steps, [](const SampleKey& key) {
    return key.source == SampleKey::kGpuCall && key.call == pb::GpuCall::ALLOCATE;
  });
  return ClampToU64(Share(calls.bytes, calls.count) * steps.Count(pb::COUNTER_FREES) / kClearedBytesInNs);
}

}  // namespace stallwatch
