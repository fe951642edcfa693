#include "collector/server/joined_job.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/render/summary.h"
#include "proto/hosts.h"

namespace stallwatch {
namespace {

// A host finds a slow rank's cause a little before the server can see that the others wait for that rank. The
// server waits this long before it adopts such a finding, so that both make one alert.
constexpr uint64_t kCheckupsBeforeAdopting = 4;
// A job is kept after its end for a last scrape of its metrics, and after its hosts fall silent in case the
// network comes back.
constexpr uint64_t kCheckupsAfterEnd = 60 * kSecond / kServerCheckupNs;
constexpr uint64_t kCheckupsAfterSilence = 600 * kSecond / kServerCheckupNs;
constexpr size_t kMaxHosts = 16384;
constexpr size_t kMaxWaitingNotices = 64;

bool IsAboutError(const Notice& notice) { return notice.finding.severity == Severity::kError; }

// Returns whether an alert had to be dropped to make room. The oldest goes first, and an error only if all
// are errors.
bool AddWaitingNotice(std::vector<Notice>& waiting, Notice notice) {
  waiting.push_back(std::move(notice));
  if (waiting.size() <= kMaxWaitingNotices) return false;
  waiting.erase(std::ranges::min_element(waiting, {}, IsAboutError));
  return true;
}

}  // namespace

bool JoinedJob::Admits(const pb::HostUpdate& first) const {
  return !is_superseded_ && !has_ended_ && hosts_.size() < kMaxHosts &&
         std::ranges::none_of(
             hosts_,
             [&](const auto& entry) {
               return std::ranges::find_first_of(entry.second.ranks, first.ranks()) !=
                      entry.second.ranks.end();
             });
}

bool JoinedJob::IsForgettable() const {
  return checkups_ - heard_at_ > (has_ended_ || is_superseded_ ? kCheckupsAfterEnd : kCheckupsAfterSilence);
}

void JoinedJob::Log(const std::string& text) {
  constexpr std::string_view kOwnName = "stallwatch: ";
  if (!text.empty())
    log_ += absl::StrFormat("%s%s: %s", kOwnName, Printable(id_), text.substr(kOwnName.size()));
}

void JoinedJob::SetSilent(Host& host, bool is_silent) {
  if (host.is_silent == is_silent) return;
  host.is_silent = is_silent;
  for (const uint32_t process : renumbering_.ProcessesOf(host.number))
    analysis_.timeline().SetHostSilent(process, is_silent);
}

void JoinedJob::AddFindings(Host& host, const pb::HostUpdate& update) const {
  const auto before = std::exchange(host.findings, {});
  for (const pb::Finding& record : update.findings()) {
    Finding finding = Finding::FromRecord(record);
    // The host has added up the finding's cost already, and the server must not do so again.
    finding.kind = Finding::Kind::kOngoing;
    finding.attempt = 0;
    const auto known = std::ranges::find_if(before, [&](const auto& each) {
      return each.finding.number == finding.number && each.finding.severity == finding.severity;
    });
    host.findings.push_back({std::move(finding), known != before.end() ? known->since : checkups_});
  }
}

pb::ServerReply JoinedJob::Add(const pb::HostUpdate& update) {
  pb::ServerReply reply;
  Host& host =
      hosts_.try_emplace(update.stream(), Host{.number = static_cast<uint32_t>(hosts_.size())}).first->second;
  reply.set_lacks_history(update.number() != 0 && update.number() != host.next_update);
  if (reply.lacks_history()) return reply;
  host.next_update = update.number() + 1;
  host.heard_at = heard_at_ = checkups_;
  host.ranks.assign(update.ranks().begin(), update.ranks().end());
  SetSilent(host, false);
  AddFindings(host, update);
  bool has_exit = false;
  pb::Record record;
  for (const pb::Record& original : update.records()) {
    record = original;
    has_exit |= record.has_exit();
    if (!record.has_checkup() && renumbering_.Rewrite(host.number, record)) analysis_.Add(record);
  }
  const auto& ranks = timeline().ranks();
  if (has_exit && !has_ended_ &&
      std::ranges::all_of(ranks, [](const Rank* rank) { return rank->exit.has_value(); })) {
    has_ended_ = true;
    Judge();
    Log(ExitSummary(timeline(), findings_, "", Colour::kOff));
  }
  FillReply(host, reply);
  return reply;
}

// A reply has limited room, so errors go first. Alerts that do not fit wait for the next reply.
void JoinedJob::FillReply(Host& host, pb::ServerReply& reply) const {
  size_t room = kLargestHostMessage / 2;
  const auto take_room = [&](const pb::Finding& finding) {
    const size_t bytes = finding.ByteSizeLong();
    if (bytes > room) return false;
    room -= bytes;
    return true;
  };
  const auto add_notices = [&](bool errors) {
    while (true) {
      const auto notice = std::ranges::find(host.notices, errors, IsAboutError);
      if (notice == host.notices.end()) return;
      pb::ServerReply::Notice message;
      message.set_change(static_cast<pb::ServerReply::Notice::Change>(notice->change));
      *message.mutable_finding() = notice->finding.ToRecord();
      const bool can_ever_fit = message.finding().ByteSizeLong() <= kLargestHostMessage / 2;
      if (can_ever_fit && !take_room(message.finding())) return;
      if (can_ever_fit) *reply.add_notices() = std::move(message);
      host.notices.erase(notice);
    }
  };
  const auto add_findings = [&](bool open_errors) {
    for (const Finding& finding : findings_) {
      if ((finding.open && finding.severity == Severity::kError) != open_errors) continue;
      if (pb::Finding message = finding.ToRecord(); take_room(message))
        *reply.add_findings() = std::move(message);
    }
  };
  add_notices(/*errors=*/true);
  add_findings(/*open_errors=*/true);
  add_notices(/*errors=*/false);
  add_findings(/*open_errors=*/false);
}

// Returns the host of the first rank at fault if that host was heard lately, and otherwise the host with the
// lowest ranks that can be reached. Returns null if all hosts are silent.
JoinedJob::Host* JoinedJob::HostToPrint(const Finding& finding) {
  Host* lowest = nullptr;
  for (auto& [stream, host] : hosts_) {
    if (host.is_silent) continue;
    if (!finding.ranks.empty() && std::ranges::count(host.ranks, finding.ranks.front()) > 0 &&
        checkups_ - host.heard_at < kCheckupsBeforeAdopting)
      return &host;
    const auto order = [&](const Host& each) {
      return std::tuple(checkups_ - each.heard_at >= kCheckupsBeforeAdopting, each.ranks);
    };
    if (lowest == nullptr || order(host) < order(*lowest)) lowest = &host;
  }
  return lowest;
}

void JoinedJob::Judge() {
  std::vector<Finding> adopted;
  for (const auto& [stream, host] : hosts_) {
    for (const auto& [finding, since] : host.findings) {
      if (has_ended_ || finding.severity == Severity::kError || checkups_ - since >= kCheckupsBeforeAdopting)
        adopted.push_back(finding);
    }
  }
  analysis_.SetHostFindings(std::move(adopted));
  pb::Record record;
  record.mutable_checkup()->set_conclusive(has_ended_);
  analysis_.Add(record);
  findings_ = analysis_.Findings();
  uint64_t dropped = 0;
  for (Notice& notice : analysis_.TakeNotices()) {
    Log(NoticeText(timeline(), notice, Colour::kOff));
    Host* host = HostToPrint(notice.finding);
    if (host == nullptr) continue;
    const bool has_dropped = AddWaitingNotice(host->notices, std::move(notice));
    if (has_dropped) ++dropped;
  }
  if (dropped > 0) {
    Log(absl::StrFormat(
        "stallwatch: too many alerts wait for a host, so it will not be told of %s in this log\n",
        FormatCount(dropped, "alert")));
  }
}

void JoinedJob::Checkup() {
  ++checkups_;
  if (has_ended_ || is_superseded_) return;
  for (auto& [stream, host] : hosts_)
    SetSilent(host,
              Seconds((checkups_ - host.heard_at) * kServerCheckupNs) >= timeline().thresholds().stuck_s);
  Judge();
}

}  // namespace stallwatch
