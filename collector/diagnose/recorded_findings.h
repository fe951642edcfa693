// Collects the findings that a trace holds, so that a report repeats what was alerted while the job ran.
//
// The collector writes a finding again whenever it changes, and withdraws one that it no longer lists. The
// last record with each number is therefore the one that counts.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "collector/diagnose/finding.h"

namespace stallwatch {

class RecordedFindings {
 public:
  // `record` must hold a finding, or a count of dropped findings.
  void Add(const pb::Record& record);

  // Returns the findings in the order of a report.
  std::vector<Finding> Findings() const;
  // Returns how many findings the trace's writer or this reader had no room for.
  uint64_t dropped() const { return dropped_by_writer_ + dropped_by_reader_; }

 private:
  std::map<uint32_t, Finding> by_number_;
  uint64_t dropped_by_writer_ = 0;
  uint64_t dropped_by_reader_ = 0;
};

}  // namespace stallwatch
