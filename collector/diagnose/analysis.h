// Turns records into findings, for a running job and for a file alike.
//
// Every record goes into the timeline. A Checkup record also runs the detectors, and gives their reports to
// the tracker. Nothing here reads a clock, so the same records always give the same alerts.
#pragma once

#include <cstdint>
#include <vector>

#include "collector/diagnose/recorded_findings.h"
#include "collector/diagnose/tracker.h"

namespace stallwatch {

class Analysis {
 public:
  enum class Source {
    kDetectors,
    // The findings are those that the trace holds. The detectors run all the same if it holds none, as an
    // imported trace does, or if only some of its steps are asked for.
    kTrace,
  };

  explicit Analysis(Source source = Source::kDetectors, StepRange range = {})
      : timeline_(range),
        prefers_recorded_(source == Source::kTrace && range.first <= 1 && range.last == UINT64_MAX) {}

  void Add(const pb::Record& record);
  // Call this after the last record of a file, which may have been cut off before its last checkup.
  void Finish();

  // Returns the warnings and errors that have begun, worsened or ended since the last call, and any new
  // fleeting notes.
  std::vector<Notice> TakeNotices() { return tracker_.TakeNotices(); }
  // Returns the findings in the order of a report.
  std::vector<Finding> Findings() const;
  // Returns the findings that a host sends to its server.
  std::vector<Finding> OpenRankFindings() const { return tracker_.OpenRankFindings(); }

  const Timeline& timeline() const { return timeline_; }
  Timeline& timeline() { return timeline_; }

 private:
  bool UsesRecorded() const { return prefers_recorded_ && timeline_.run().has_findings(); }
  void RunCheckup(bool conclusive);

  Timeline timeline_;
  bool prefers_recorded_;
  RecordedFindings recorded_;
  Tracker tracker_;
  uint64_t checkups_ = 0;
  uint64_t next_deliberate_checkup_ = 0;
  // Whether a conclusive checkup has seen every record so far.
  bool concluded_ = false;
};

}  // namespace stallwatch
