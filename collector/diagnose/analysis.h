// The one pipeline: records in, findings out, for a running job and for a file alike.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "collector/diagnose/tracker.h"

namespace stallwatch {

class Analysis {
 public:
  enum class Verdict {
    kRecorded,  // the findings that a trace holds, if it does and all steps are asked for
    kDetected,
    kOfHosts,  // for a server: ranks are compared here, and judged singly by their hosts
  };

  explicit Analysis(Verdict verdict = Verdict::kDetected, StepRange range = {})
      : timeline_(range),
        may_adopt_(verdict == Verdict::kRecorded && range.first <= 1 && range.last == UINT64_MAX),
        joins_hosts_(verdict == Verdict::kOfHosts) {
    if (joins_hosts_) timeline_.KeepRecentOnly();
  }

  // The detectors run on each Checkup record.
  void Add(const pb::Record& record);
  // After the last record of a file, which may have been cut off before its last checkup.
  void Finish();

  // Warnings and errors that have begun, worsened or ended since the last call, and fleeting notes.
  std::vector<Notice> TakeNotices() { return tracker_.TakeNotices(); }
  std::vector<Finding> Findings() const;

  // What a host gives its server, and what the server takes from all hosts before each checkup.
  std::vector<Finding> OpenRankFindings() const { return tracker_.OpenRankFindings(); }
  void SetHostFindings(std::vector<Finding> findings) { host_findings_ = std::move(findings); }

  const Timeline& timeline() const { return timeline_; }
  Timeline& timeline() { return timeline_; }

 private:
  bool adopts() const { return may_adopt_ && timeline_.run().has_findings(); }
  void Adopt(const pb::Record& record);
  void RunCheckup(bool conclusive);
  std::vector<Finding> Run(const Detector& detector, const std::vector<const Rank*>& ranks) const;

  Timeline timeline_;
  bool may_adopt_;
  bool joins_hosts_;
  std::vector<Finding> host_findings_;
  Tracker tracker_;
  std::map<uint32_t, Finding> recorded_;
  uint64_t dropped_by_writer_ = 0;  // as the trace says
  uint64_t dropped_by_reader_ = 0;
  uint64_t checkups_ = 0;
  uint64_t next_deliberate_checkup_ = 0;
  bool concluded_ = false;
};

}  // namespace stallwatch
