// The thresholds that users can set. A trace holds them, so that a report agrees with the live alerts.
#pragma once

#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

struct Thresholds {
  static Thresholds FromRecord(const pb::Thresholds& record);
  pb::Thresholds ToRecord() const;

  double stuck_s = 10;
  double warning_share = 0.2;
  double slow_step_s = 1;
  double slow_step_factor = 5;
  // Twice forward is usual, and three times with checkpointing.
  double backward_factor = 3.5;
  // Allocators and caches settle within less.
  double memory_growth_mib = 400;
  std::vector<std::string> ignored;
};

}  // namespace stallwatch
