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
  // Backward usually takes twice as long as forward, and three times with activation checkpointing.
  double backward_factor = 3.5;
  // Allocators and caches grow by less than this before they settle.
  double memory_growth_mib = 400;
  std::vector<std::string> ignored;
};

}  // namespace stallwatch
