#include "collector/live/uplink/server_link.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/secrets.h"
#include "collector/base/text.h"

namespace stallwatch {
namespace {

// The wait for the server's last reply must fit within the second that an exiting process waits for its
// summary.
constexpr uint64_t kLongestWaitAtEnd = 300 * kMillisecond;

}  // namespace

void ServerLink::NoteProblem(const std::string& problem) {
  const bool was_down = is_down_;
  is_down_ = !problem.empty();
  if (is_down_ == was_down) return;
  const std::string server = MaskSecrets(settings_.server);
  std::string line = absl::StrFormat("stallwatch: the server at %s answers", server);
  if (is_down_) {
    line = absl::StrFormat("stallwatch: no answer from the server at %s (%s); this host's own alerts go on",
                           server, MaskSecrets(problem));
  }
  reporter_.Say(Printable(line) + "\n");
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
