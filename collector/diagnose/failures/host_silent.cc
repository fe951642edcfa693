// host-silent: one host of a job has stopped reporting to the server.
//
// Only a server can see this, and it marks that host's ranks in its timeline. The machine may be down, or
// only its collector, so the finding is an error only if other ranks wait for those ranks. A host whose ranks
// have all exited must not be flagged.
#include <absl/container/btree_set.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/rank_text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// Many hosts can fall silent at once, and the message must still fit on a few lines.
constexpr size_t kMaxHostListLength = 200;

std::vector<Finding> DetectSilentHost(const Timeline& timeline) {
  Ranks silent = timeline.CurrentRanks();
  std::erase_if(silent, [](const Rank* rank) { return !rank->host_is_silent || rank->exit; });
  if (silent.empty()) return {};
  absl::btree_set<std::string> hosts;
  for (const Rank* rank : silent) hosts.insert(rank->info.host());
  const WaitGraph graph(timeline);
  std::vector<Waiter> waiters = graph.Behind(silent);
  // Ranks that go on stepping wait a moment in each step.
  if (Seconds(WaitedNs(waiters)) < timeline.thresholds().stuck_s / 2) waiters.clear();

  Finding finding = WaitFinding(timeline, catalog::kHostSilent, silent, waiters);
  finding.subject = waiters.empty() ? "" : "awaited";
  finding.severity = waiters.empty() ? Severity::kWarning : Severity::kError;
  finding.message =
      absl::StrFormat("%s %s stopped reporting, %s", Shorten(absl::StrJoin(hosts, ", "), kMaxHostListLength),
                      hosts.size() == 1 ? "has" : "have",
                      waiters.empty() ? "but no rank is seen to wait" : "and the other ranks wait");
  finding.location = PlaceOf(timeline.stacks(), silent.front()->pulse.stack());
  if (finding.location) finding.notes.emplace_back("it was last seen at this line");
  finding.help = waiters.empty() ? "see whether its collector still runs, and can reach the server"
                                 : "see whether the machine is up, and on the network";
  return {finding};
}

}  // namespace

constexpr FindingType catalog::kHostSilent = {
    .id = "host-silent",
    .meaning = "A host of the job has stopped reporting to `stallwatch serve`.",
    .rule =
        "The server has had nothing from it for 10 s (`STALLWATCH_STUCK_AFTER`). It is an error if other "
        "ranks wait for its ranks, and else a warning.",
    .fixes =
        "If the job goes on, that host's collector has ended or cannot reach the server. Else check the "
        "machine and its network.",
    .detectors = {{.pace = Pace::kUrgent, .of_job = DetectSilentHost, .order = 40}},
    .is_hang = true,
};

}  // namespace stallwatch
