#include "collector/ledger/verdict.h"

#include <algorithm>
#include <utility>

#include "collector/ledger/coverage.h"
#include "collector/ledger/sinks.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

RunVerdict JudgeSums(const RankView& view) {
  const StepAggregate& steady = view.rank.history.steady();
  const Ledger ledger = SteadyLedger(view, steady);
  const double limit = view.thresholds().warning_share;
  if (const double unseen = UnseenShare(view.rank, ledger); unseen >= limit)
    return {RunVerdict::kNotCovered, unseen, Account::kUnknown, &view.rank};

  AccountTimes times = ledger.ByAccount();
  // A wait for a core is judged apart, so that a busy machine does not make the job's overhead look larger.
  const uint64_t core_ns = std::exchange(times[Account::kCore], 0);
  if (Share(core_ns, ledger.TotalNs()) >= limit)
    return {RunVerdict::kSpreadThin, Share(core_ns, ledger.TotalNs()), Account::kCore, &view.rank};
  const uint64_t own_ns = ledger.TotalNs() - core_ns;
  const double share = Share(own_ns - times[Account::kUnknown] - times[Account::kMath], own_ns);
  // A sink this large has no finding if it fell in a few steps, or if the user ignores that finding.
  const std::vector<Sink> sinks = FindSinks(view, ledger, [](const KindOfTime&) { return true; });
  const bool has_sink = !sinks.empty() && Share(sinks.front().ns, ledger.TotalNs()) >= limit;
  if (share < kFactorOfSeveralCauses * limit && !has_sink) return {};
  // Python that is spread thin is the glue between operators.
  if (!has_sink) times[Account::kOverhead] += std::exchange(times[Account::kPython], 0);
  times[Account::kMath] = times[Account::kUnknown] = 0;
  RunVerdict verdict{RunVerdict::kSpreadThin, share, times.Ranked().front(), &view.rank};
  if (has_sink && sinks.front().account == verdict.account) {
    const std::vector<SinkLine> lines = UsersLines(view.stacks(), sinks.front().entries);
    if (!lines.empty()) verdict.line = lines.front().frame;
  }
  return verdict;
}

}  // namespace

RunVerdict ReachVerdict(const Timeline& timeline, const std::vector<const Rank*>& ranks,
                        FindingCounts findings) {
  const auto raised = [](const Rank* rank) {
    return rank->exception && rank->exception->type() != "KeyboardInterrupt";
  };
  const auto has_error_status = [](const Rank* rank) { return rank->exit && rank->exit->status() != 0; };
  const auto is_unfinished = [](const Rank* rank) { return !rank->exit; };
  const auto ran_long_enough = [](const Rank* rank) {
    // A server that is mostly idle would never have enough steady steps.
    return IsLongEnough(rank->history.steady()) || rank->history.idle_ns() >= kMinTimeToJudge;
  };
  const auto has_steps = [](const Rank* rank) { return rank->history.steps() > 0; };

  if (findings.problems > 0) return {RunVerdict::kProblems};
  if (std::ranges::any_of(ranks, raised)) return {RunVerdict::kEndedByException};
  if (std::ranges::any_of(ranks, has_error_status)) return {RunVerdict::kEndedWithErrorStatus};
  if (!ranks.empty() && std::ranges::any_of(ranks, is_unfinished)) return {RunVerdict::kUnfinished};
  if (std::ranges::none_of(ranks, has_steps)) return {RunVerdict::kNoSteps};
  if (findings.notes > 0) return {RunVerdict::kNotes};
  if (std::ranges::none_of(ranks, ran_long_enough)) return {RunVerdict::kTooShort};
  RunVerdict worst;
  for (const Rank* rank : ranks) {
    const RunVerdict own = ran_long_enough(rank) ? JudgeSums({timeline, *rank}) : RunVerdict();
    if (own.kind < worst.kind || (own.kind == worst.kind && own.share > worst.share)) worst = own;
  }
  return worst;
}

}  // namespace stallwatch
