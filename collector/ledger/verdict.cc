#include "collector/ledger/verdict.h"

#include <algorithm>

#include "collector/timeline/step_time.h"

namespace stallwatch {

RunVerdict ReachVerdict(const std::vector<const Rank*>& ranks, bool has_problems) {
  const auto raised = [](const Rank* rank) {
    return rank->exception && rank->exception->type() != "KeyboardInterrupt";
  };
  const auto has_error_status = [](const Rank* rank) { return rank->exit && rank->exit->status() != 0; };
  const auto is_unfinished = [](const Rank* rank) { return !rank->exit; };
  const auto ran_long_enough = [](const Rank* rank) { return IsLongEnough(rank->history.steady()); };

  if (has_problems) return RunVerdict::kProblems;
  if (std::ranges::any_of(ranks, raised)) return RunVerdict::kEndedByException;
  if (std::ranges::any_of(ranks, has_error_status)) return RunVerdict::kEndedWithErrorStatus;
  if (ranks.empty()) return RunVerdict::kNoSteps;
  if (std::ranges::any_of(ranks, is_unfinished)) return RunVerdict::kUnfinished;
  if (std::ranges::none_of(ranks, ran_long_enough)) return RunVerdict::kTooShort;
  return RunVerdict::kAllClear;
}

}  // namespace stallwatch
