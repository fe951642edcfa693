#include "collector/live/stuck_killer.h"

#include <algorithm>
#include <csignal>

namespace stallwatch {
namespace {

// For a handler of SIGTERM to save what it can. One that is stuck in C never runs.
constexpr uint64_t kGrace = 5 * kSecond;

}  // namespace

void StuckKiller::Consider(const Job& job, const std::vector<Finding>& findings) {
  if (job.ranks().empty()) return;
  int signal = SIGKILL;
  if (!deadline_ns_) {
    const uint32_t attempt = job.ranks().back()->info()->attempt();
    const auto calls_for_it = [&](const Finding& finding) {
      const bool hangs =
          finding.id == id::kStuckStep || finding.id == id::kRankMismatch || finding.id == id::kHostSilent;
      return hangs && finding.severity == Severity::kError && finding.open && finding.attempt == attempt &&
             finding.lost_s >= after_s_;
    };
    if (std::ranges::none_of(findings, calls_for_it)) return;
    deadline_ns_ = NowNs() + kGrace;
    last_signalled_ = job.processes().back()->number();
    signal = SIGTERM;
  } else if (NowNs() < *deadline_ns_) {
    return;
  } else {
    deadline_ns_.reset();
  }
  // A launcher is left to see its ranks fail, and to restart them or end.
  for (WatchedProcess* process : job.processes()) {
    if (HasSignalled(*process) && process->info()->role() != pb::Process::LAUNCHER && !process->HasEnded())
      kill(process->pid(), signal);
  }
}

}  // namespace stallwatch
