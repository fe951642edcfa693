// stuck-step for a whole job: the ranks that wait for others are victims, and the roots are judged.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/causes.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/failures/stuck_rank.h"
#include "collector/diagnose/rank_text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// Half of the time after which PyTorch gives up on an NCCL collective.
constexpr double kLongestWaitS = 300;
// A large communicator takes minutes to connect.
constexpr uint64_t kPatienceFactorOfJoin = 4;
// Of the silence that is stuck. A rank that has been silent for longer may yet turn out to be.
constexpr double kLongestPauseOfBusyRank = 0.3;

class Examination {
 public:
  explicit Examination(const Timeline& timeline) : timeline_(timeline), graph_(timeline) {}

  std::vector<Finding> Run() {
    const Ranks roots = graph_.Roots();
    Ranks stuck, ended, stopped, busy;
    for (const Rank* rank : timeline_.CurrentRanks()) {
      if (graph_.Waits(rank) || rank->host_is_silent || MayWaitInReplay(*rank)) continue;
      const bool is_awaited = std::ranges::count(roots, rank) > 0;
      std::optional<Finding> own = ExamineSilence({timeline_, *rank}, is_awaited);
      if (own && (own->severity == Severity::kError || !is_awaited)) {
        own->ranks.assign(1, rank->number());
        own->process = rank->process;
        findings_.push_back(*std::move(own));
        if (is_awaited) stuck.push_back(rank);
      } else if (!is_awaited || rank->HasFinished()) {
        continue;
      } else if (rank->exit) {
        ended.push_back(rank);
      } else if (rank->pulse.suspended()) {
        stopped.push_back(rank);
      } else if (rank->silence.computes() || Seconds(rank->silence.duration_ns()) <
                                                 kLongestPauseOfBusyRank * timeline_.thresholds().stuck_s) {
        busy.push_back(rank);
      }
    }
    AddVictims(stuck);
    ExamineEnded(ended);
    ExamineStopped(stopped);
    if (stuck.empty()) ExamineBusy(busy);
    ExaminePendingCollectives();
    return std::move(findings_);
  }

 private:
  // The collectives in a CUDA graph's replay are not seen. So a GPU is not blamed while a peer has yet to
  // come.
  bool MayWaitInReplay(const Rank& rank) const {
    if (!IsWaitForKernels(rank.pulse.wait()) ||
        Seconds(rank.silence.duration_ns()) < timeline_.thresholds().stuck_s || !rank.UsesNccl())
      return false;
    return std::ranges::any_of(timeline_.CurrentRanks(), [&](const Rank* peer) {
      return !peer->exit && !IsWaitForKernels(peer->pulse.wait()) && !graph_.Waits(peer) &&
             peer->history.steps() <= rank.history.steps();
    });
  }

  bool HasLasted(std::span<const Waiter> waiters, uint64_t factor = 1) const {
    return !waiters.empty() &&
           WaitedNs(waiters) / factor >= SilenceLimitNs({timeline_, *waiters.front().rank});
  }

  static std::string Waited(std::span<const Waiter> waiters) {
    return absl::StrFormat("%s waited %s", RanksThat(RanksOf(waiters), "has", "have"),
                           FormatDuration(Seconds(WaitedNs(waiters))));
  }

  static void MakeFleeting(Finding& finding) {
    finding.kind = Finding::Kind::kFleeting;
    finding.severity = Severity::kNote;
    finding.subject = "for now, " + finding.subject;
  }

  void AddVictims(const Ranks& stuck) {
    if (stuck.empty()) return;
    const Finding waits = WaitFinding(timeline_, id::kStuckStep, stuck, graph_.Behind(stuck));
    for (Finding& finding : findings_) {
      if (finding.severity != Severity::kError) continue;
      finding.notes.insert(finding.notes.end(), waits.notes.begin(), waits.notes.end());
      finding.last_step = std::max(finding.last_step, waits.last_step);
    }
  }

  void ExamineEnded(const Ranks& roots) {
    const std::vector<Waiter> waiters = graph_.Behind(roots);
    if (waiters.empty()) return;
    const Rank& root = *roots.front();
    // Only the wait since its death counts, or ending a hung job would raise this for each rank in turn.
    if (Seconds(SaturatingSub(WaitedNs(waiters), root.silence.duration_ns())) <
        timeline_.thresholds().stuck_s)
      return;
    Finding& finding = findings_.emplace_back(WaitFinding(timeline_, id::kStuckStep, roots, waiters));
    finding.subject = kWaitForDeadRank;
    finding.message =
        absl::StrFormat("%s, and %s for it", RanksThat(roots, "is dead", "are dead"), Waited(waiters));
    if (root.exception) finding.notes.push_back("it ended by an uncaught " + root.exception->type());
    finding.location =
        PlaceOf(timeline_.stacks(), root.exception ? root.exception->stack() : root.exit->stack());
    finding.help = "the job cannot go on: end it, and see that rank's last output";
  }

  void ExamineStopped(const Ranks& roots) {
    const std::vector<Waiter> waiters = graph_.Behind(roots);
    if (!HasLasted(waiters)) return;
    Finding& finding = findings_.emplace_back(WaitFinding(timeline_, id::kStuckStep, roots, waiters));
    finding.subject = "stopped rank";
    finding.message = absl::StrFormat("%s stopped by a signal or a debugger, and %s for it",
                                      RanksThat(roots, "is", "are"), Waited(waiters));
    finding.location = PlaceOf(timeline_.stacks(), roots.front()->pulse.stack());
    finding.help = absl::StrFormat("let it go on with `kill -CONT %d` on %s", roots.front()->info.pid(),
                                   roots.front()->info.host());
  }

  // Validation or a checkpoint on one rank is usual, until the others' wait nears their time limit.
  void ExamineBusy(const Ranks& roots) {
    const std::vector<Waiter> waiters = graph_.Behind(roots);
    if (!HasLasted(waiters)) return;
    const Rank& root = *roots.front();
    const bool is_at_prompt = AwaitsUser(root.pulse, timeline_.stacks().Activities(root.pulse.stack()));
    Finding& finding = findings_.emplace_back(WaitFinding(timeline_, id::kStraggler, roots, waiters));
    finding.subject = "busy rank";
    finding.severity = Severity::kWarning;
    finding.message =
        absl::StrFormat("%s %s, and %s for it", RanksThat(roots, "is", "are"),
                        is_at_prompt ? "at a prompt" : "still busy, not stuck", Waited(waiters));
    finding.location = PlaceOf(timeline_.stacks(), root.pulse.stack());
    finding.help =
        "share that work among the ranks, or raise the `timeout` of `init_process_group` to outlast it";
    if (is_at_prompt || finding.lost_s < kLongestWaitS) MakeFleeting(finding);
  }

  void ExaminePendingCollectives() {
    std::vector<const PendingCollective*> unseen;
    std::vector<const PendingCollective*> complete;
    for (const PendingCollective* meeting : graph_.Open()) {
      if (meeting->missing.empty() && !meeting->Disagrees())
        (meeting->lacks_unseen_ranks ? unseen : complete).push_back(meeting);
    }
    if (!complete.empty()) ExamineLink(complete);
    const std::vector<Waiter> waiters = graph_.Behind(unseen);
    if (!HasLasted(waiters)) return;
    Finding& finding =
        findings_.emplace_back(WaitFinding(timeline_, id::kStuckStep, RanksOf(waiters), waiters));
    finding.subject = "other hosts";
    finding.message = Waited(waiters) + " for ranks on other hosts, which may be busy or stuck";
    finding.location = PlaceOf(timeline_.stacks(), waiters.front().call->stack());
    if ((timeline_.stacks().Activities(waiters.front().rank->pulse.stack()) & kRendezvous) != 0) {
      finding.message = Waited(waiters) + " in the rendezvous";
      finding.help = kAdviceOnRendezvous;
      return;
    }
    finding.help =
        "see those hosts' alerts, or join the hosts with `stallwatch serve` or `stallwatch report`";
    if (finding.lost_s < kLongestWaitS) MakeFleeting(finding);
  }

  void ExamineLink(const std::vector<const PendingCollective*>& complete) {
    const std::vector<Waiter> waiters = graph_.Behind(complete);
    const auto& [rank, call, meeting] = waiters.front();
    const bool joins = call->kind() == pb::Collective::JOIN;
    if (!HasLasted(waiters, joins ? kPatienceFactorOfJoin : 1)) return;
    Ranks parties;
    for (const PendingCollective* each : complete) {
      for (const PendingCollective::Party& party : each->parties) parties.push_back(party.rank);
    }
    Finding& finding = findings_.emplace_back(WaitFinding(timeline_, id::kStuckStep, parties, waiters));
    finding.subject = "link";
    finding.message = absl::StrFormat("all ranks of a group have come to %s, and after %s it has not ended",
                                      CallName(*call), FormatDuration(finding.lost_s));
    finding.location = PlaceOf(timeline_.stacks(), call->stack());
    finding.help = "no rank is missing, so suspect the network: check GLOO_SOCKET_IFNAME and the firewall";
    if (!meeting->group->is_nccl()) return;
    if (!joins)
      finding.notes.emplace_back("an earlier kernel that never ends, on any one GPU, can look the same");
    finding.help =
        "no rank is missing, so suspect the interconnect: run with NCCL_DEBUG=INFO, try NCCL_P2P_DISABLE=1 "
        "(for "
        "IOMMU or ACS) or NCCL_SOCKET_IFNAME, and see `dmesg` for Xid errors";
  }

  const Timeline& timeline_;
  const WaitGraph graph_;
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> DetectStuckStep(const Timeline& timeline) { return Examination(timeline).Run(); }

}  // namespace stallwatch
