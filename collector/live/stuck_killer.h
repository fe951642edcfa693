// Ends the ranks that have been shown to be stuck, and those that wait for them, where STALLWATCH_KILL_STUCK
// asks for that. Other ranks go on, as the other trials of a sweep do. A launcher is left to see its ranks
// fail, and to restart them or end.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

#include "collector/diagnose/finding.h"
#include "collector/live/job.h"
#include "collector/timeline/timeline.h"

namespace stallwatch {

// Returns the ranks that a finding has shown to hang for `after_s`, and the ranks that wait for them.
std::vector<const Rank*> RanksToEnd(const Timeline& timeline, const std::vector<Finding>& findings,
                                    double after_s);

class StuckKiller {
 public:
  explicit StuckKiller(double after_s) : after_s_(after_s) {}

  bool is_armed() const { return after_s_ > 0; }
  // Signals the ranks that are due. Call it after a checkup's alerts, so that the reason is printed first.
  void Consider(const Job& job, const Timeline& timeline, const std::vector<Finding>& findings);
  bool HasSignalled(const WatchedProcess& process) const { return deadlines_ns_.contains(process.number()); }

 private:
  void AskToEnd(const WatchedProcess& process);

  double after_s_;
  absl::flat_hash_map<uint32_t, uint64_t> deadlines_ns_;  // by process
};

}  // namespace stallwatch
