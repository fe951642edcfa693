#include "collector/live/gpu/timing_plan.h"

#include <algorithm>

namespace stallwatch {

bool TimingPlan::AllAgreeOn(uint64_t step) const {
  return std::ranges::all_of(ranks_, [&](const auto& entry) {
    const Member& rank = entry.second;
    return rank.due_step == 0 && rank.steps < step && rank.period_steps != 0 && step % rank.period_steps == 0;
  });
}

bool TimingPlan::AddStep(uint32_t process, uint64_t steps, uint64_t period_steps) {
  Member& own = ranks_[process];
  own.period_steps = period_steps;
  // Some ranks run ahead of others, so the first to reach a step decides for all.
  if (AllAgreeOn(steps)) {
    for (auto& [number, rank] : ranks_) rank.due_step = steps;
  }
  own.steps = steps;
  if (own.due_step == 0 || steps < own.due_step) return false;
  own.due_step = 0;
  own.period_steps = 0;
  return true;
}

}  // namespace stallwatch
