#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/failures/stuck_rank.h"
#include "collector/diagnose/rank_text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

constexpr const char* kEvenOutBatches =
    "give all ranks the same number of batches (`drop_last`, a DistributedSampler), or train under "
    "`model.join()`";
constexpr const char* kCallEverywhere =
    "make every rank call the same collectives in the same order, with tensors of the same size";

std::vector<Waiter> Parties(const PendingCollective& meeting) {
  std::vector<Waiter> waiters;
  waiters.reserve(meeting.parties.size());
  for (const auto& [rank, call] : meeting.parties) waiters.push_back({rank, call, &meeting});
  return waiters;
}

// Such a wait cannot end, so it gets none of the patience that start-up or earlier silences earn.
bool HasLasted(const Timeline& timeline, std::span<const Waiter> waiters) {
  return Seconds(WaitedNs(waiters)) >= timeline.thresholds().stuck_s;
}

// One that computes beside an asynchronous call may yet make the call that the others wait for. Or it spins
// in a launch that no wrapper sees.
bool MayYetCome(std::span<const Waiter> waiters) {
  return WaitedNs(waiters) < kLongestPatience &&
         std::ranges::any_of(waiters, [](const Waiter& waiter) { return waiter.rank->silence.computes(); });
}

// The ranks that left the others' path: the fewest, or of equally many, those that are not in backward.
Finding Describe(const Timeline& timeline, std::span<const Waiter> waiters) {
  std::vector<std::vector<Waiter>> groups = GroupByCall(timeline.stacks(), waiters);
  const auto trains = [](const std::vector<Waiter>& alike) {
    return alike.front().rank->pulse.phase() == pb::PHASE_BACKWARD;
  };
  std::ranges::stable_sort(groups, std::greater(), [&](const std::vector<Waiter>& alike) {
    return std::pair(alike.size(), trains(alike));
  });
  const std::vector<Waiter>& most = groups.front();
  const std::vector<Waiter>& odd = groups.back();
  const bool has_odd_ones = most.size() != odd.size() || trains(most) != trains(odd);
  Finding finding = WaitFinding(timeline, id::kRankMismatch, RanksOf(has_odd_ones ? odd : waiters), waiters);
  finding.message =
      groups.size() == 1
          ? absl::StrFormat("%s for each other, all in %s", RanksThat(RanksOf(most), "waits", "wait"),
                            CallName(*most.front().call))
          : absl::StrFormat("the ranks disagree on the next collective: %s in %s, and %s in %s",
                            RanksThat(RanksOf(odd), "waits", "wait"), CallName(*odd.front().call),
                            FormatRanks(Numbers(RanksOf(most))), CallName(*most.front().call));
  finding.location = PlaceOf(timeline.stacks(), odd.front().call->stack());
  finding.help = kCallEverywhere;
  if (trains(most) != trains(odd))
    finding.help =
        absl::StrFormat("if a rank has run out of data, %s; else %s", kEvenOutBatches, kCallEverywhere);
  return finding;
}

std::optional<Finding> EndedEarly(const Timeline& timeline, const PendingCollective& meeting) {
  Ranks ended = meeting.missing;
  std::erase_if(ended, [](const Rank* rank) { return !rank->HasFinished(); });
  if (ended.empty()) return std::nullopt;
  const pb::Collective& call = *meeting.parties.front().call;
  Finding finding = WaitFinding(timeline, id::kRankMismatch, ended, Parties(meeting));
  finding.message = absl::StrFormat("%s after %s, without the %s that the others called",
                                    RanksThat(ended, "ended", "ended"),
                                    FormatCount(ended.front()->history.steps(), "step"), CallName(call));
  finding.location = PlaceOf(timeline.stacks(), call.stack());
  finding.help = meeting.parties.front().rank->pulse.phase() == pb::PHASE_OTHER && !call.failed()
                     ? kCallEverywhere
                     : absl::StrFormat("%s; and %s", kEvenOutBatches, kCallEverywhere);
  return finding;
}

}  // namespace

std::vector<Finding> DetectRankMismatch(const Timeline& timeline) {
  const WaitGraph graph(timeline);
  for (const PendingCollective* meeting : graph.Open()) {
    const std::vector<Waiter> parties = Parties(*meeting);
    if (!HasLasted(timeline, parties)) continue;
    if (meeting->Disagrees()) return {Describe(timeline, parties)};
    if (std::optional<Finding> finding = EndedEarly(timeline, *meeting)) return {*finding};
  }
  for (const PendingCollective* meeting : graph.Failed()) {
    if (std::optional<Finding> finding = EndedEarly(timeline, *meeting)) return {*finding};
  }
  const std::vector<Waiter> deadlocked = graph.Deadlocked();
  if (deadlocked.empty() || !HasLasted(timeline, deadlocked) || MayYetCome(deadlocked)) return {};
  return {Describe(timeline, deadlocked)};
}

}  // namespace stallwatch
