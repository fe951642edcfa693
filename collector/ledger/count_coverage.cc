#include "collector/ledger/count_coverage.h"

#include <algorithm>

namespace stallwatch {
namespace {

// The count is a lower bound if this much of the operators' time may hide arithmetic, or if less than the
// second share is in operators that are counted.
constexpr double kMinHidingShare = 0.15;
constexpr double kMinCountedShare = 0.25;
// No count is given if code that cannot be counted at all takes this many times as long as what is counted.
constexpr double kMaxOpaqueForEachCounted = 10;

struct CoveredTimes {
  double all_ns = 0;
  double counted_ns = 0;
  double hiding_ns = 0;
  // This part of the hiding time is in code that calls no counted operator. Code that does call one, as most
  // compiled code does, is likely to leave all its products to PyTorch.
  double opaque_ns = 0;
  bool has_hiding_call = false;
};

CoveredTimes SumCoveredTimes(std::span<const StepCall> calls) {
  CoveredTimes times;
  for (const StepCall& each : calls) {
    // An operator that is reported twice has its work in the inner call.
    const bool is_counted = each.facts->work || each.facts->is_within_counted || CountWork(*each.call);
    const bool may_hide = !is_counted && MayHideArithmetic(*each.call);
    times.has_hiding_call |= may_hide;
    times.all_ns += each.own_ns;
    times.counted_ns += is_counted ? each.own_ns : 0;
    times.hiding_ns += may_hide ? each.own_ns : 0;
    times.opaque_ns += may_hide && !each.facts->holds_counted ? each.own_ns : 0;
  }
  return times;
}

bool IsNearlyAllOpaque(std::span<const StepCall> calls) {
  const CoveredTimes times = SumCoveredTimes(calls);
  return times.opaque_ns > kMaxOpaqueForEachCounted * times.counted_ns;
}

}  // namespace

Coverage CoverageOfCount(const Rank& rank, const StepWork& work) {
  // On a busy machine a call may lose its core for longer than a whole step takes, so one profile of a CPU
  // proves nothing.
  const std::vector<std::span<const StepCall>> profiles = work.CallsByProfile();
  if (profiles.size() >= (rank.UsesGpu() ? 1 : 2) && std::ranges::all_of(profiles, IsNearlyAllOpaque))
    return Coverage::kLittle;
  const CoveredTimes times = SumCoveredTimes(work.calls);
  const bool has_gap =
      (times.has_hiding_call && !work.has_times) ||
      std::ranges::any_of(work.calls, [](const StepCall& each) { return each.profile->record.is_partial(); });
  const bool hides_much =
      times.hiding_ns > kMinHidingShare * times.all_ns || times.counted_ns < kMinCountedShare * times.all_ns;
  return has_gap || hides_much ? Coverage::kMuch : Coverage::kWhole;
}

}  // namespace stallwatch
