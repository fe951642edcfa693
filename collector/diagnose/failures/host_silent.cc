#include <absl/container/btree_set.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/rank_text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

std::vector<Finding> DetectSilentHost(const Timeline& timeline) {
  constexpr size_t kLongestList = 200;
  Ranks silent = timeline.CurrentRanks();
  std::erase_if(silent, [](const Rank* rank) { return !rank->host_is_silent || rank->exit; });
  if (silent.empty()) return {};
  absl::btree_set<std::string> hosts;
  for (const Rank* rank : silent) hosts.insert(rank->info.host());
  const WaitGraph graph(timeline);
  std::vector<Waiter> waiters = graph.Behind(silent);
  // Ranks that go on stepping wait a moment in each step.
  if (Seconds(WaitedNs(waiters)) < timeline.thresholds().stuck_s / 2) waiters.clear();

  Finding finding = WaitFinding(timeline, id::kHostSilent, silent, waiters);
  finding.subject = waiters.empty() ? "" : "awaited";
  finding.severity = waiters.empty() ? Severity::kWarning : Severity::kError;
  finding.message =
      absl::StrFormat("%s %s stopped reporting, %s", Shorten(absl::StrJoin(hosts, ", "), kLongestList),
                      hosts.size() == 1 ? "has" : "have",
                      waiters.empty() ? "but no rank is seen to wait" : "and the other ranks wait");
  finding.location = PlaceOf(timeline.stacks(), silent.front()->pulse.stack());
  if (finding.location) finding.notes.emplace_back("it was last seen at this line");
  finding.help = waiters.empty() ? "see whether its collector still runs, and can reach the server"
                                 : "see whether the machine is up, and on the network";
  return {finding};
}

}  // namespace stallwatch
