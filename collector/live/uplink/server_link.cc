#include "collector/live/uplink/server_link.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/secrets.h"
#include "collector/base/text.h"

namespace stallwatch {
namespace {

// Of the second for which an exiting process waits.
constexpr uint64_t kLongestWaitAtEnd = 300 * kMillisecond;

}  // namespace

void ServerLink::NoteProblem(const std::string& problem) {
  if (std::exchange(is_down_, !problem.empty()) == is_down_) return;
  reporter_.Say(
      Printable(
          is_down_ ? absl::StrFormat("stallwatch: no answer from the server at %s (%s); this host's own "
                                     "alerts go on",
                                     MaskSecrets(settings_.server), MaskSecrets(problem))
                   : absl::StrFormat("stallwatch: the server at %s answers", MaskSecrets(settings_.server))) +
      "\n");
}

void ServerLink::Tick(uint64_t wait_ns) {
  const std::optional<pb::ServerReply> reply = uplink_.Exchange(wait_ns);
  if (!reply) return;
  NoteProblem(reply->problem());
  const std::vector<const Rank*>& ranks = analysis_.timeline().ranks();
  for (const Notice& notice :
       alerts_.AddReply(NowNs(), *reply, ranks.empty() ? 0 : ranks.back()->info.attempt()))
    reporter_.Alert(notice);
}

void ServerLink::Checkup(std::vector<Notice> notices, bool has_ended) {
  const std::vector<WatchedProcess*> ranks = job_.ranks();
  const auto member = std::ranges::find_if(ranks, &WatchedProcess::acts_as_rank);
  if (member != ranks.end()) {
    uplink_.Post(recorder_.RunRecord((*member)->pid()));
    Tick();
  }
  const uint64_t deadline_ns = NowNs() + kLongestWaitAtEnd;
  while (has_ended && !is_down_ && !uplink_.is_idle() && NowNs() < deadline_ns)
    Tick(SaturatingSub(deadline_ns, NowNs()));
  notices = alerts_.AddCheckup(NowNs(), std::move(notices), analysis_.Findings(), has_ended);
  for (const Notice& notice : notices) reporter_.Alert(notice);
}

std::vector<Finding> ServerLink::Findings() const { return alerts_.Findings(NowNs(), analysis_.Findings()); }

}  // namespace stallwatch
