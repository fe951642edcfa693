// Ends a job that has been reported stuck, where STALLWATCH_KILL_STUCK asks for that.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/detect/finding.h"
#include "collector/live/job.h"

namespace stallwatch {

class StuckKiller {
 public:
  explicit StuckKiller(double after_s) : after_s_(after_s) {}

  bool is_armed() const { return after_s_ > 0; }
  // At each checkup, after its alerts have been written.
  void Consider(const Job& job, const std::vector<Finding>& findings);
  bool HasSignalled(const WatchedProcess& process) const { return process.number() <= last_signalled_; }

 private:
  double after_s_;
  uint32_t last_signalled_ = 0;
  std::optional<uint64_t> deadline_ns_;
};

}  // namespace stallwatch
