// A Finding is something that is wrong with a run, as a detector reports it and as alerts and reports show
// it. What all findings of one id have in common is in finding_type.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/ledger/sinks.h"
#include "proto/records.pb.h"

namespace stallwatch {

enum class Severity {
  kNote = pb::Finding::NOTE,
  kWarning = pb::Finding::WARNING,
  kError = pb::Finding::ERROR
};

std::string_view SeverityName(Severity severity);

struct Finding {
  // The kind says how the reports of successive checkups add up.
  enum class Kind {
    kLasting,   // `lost_s` is that of a window of steps, which moves on
    kEvent,     // a report about a later step is another occurrence, and adds its cost
    kOngoing,   // each report replaces the one before, and it ends when there is none
    kFleeting,  // alerted once while the job runs, and left out of reports
  };

  static Finding FromRecord(const pb::Finding& record);
  pb::Finding ToRecord() const;
  // Adds to `ranks`, and leaves them sorted with no duplicate.
  void AddRanks(const std::vector<uint32_t>& more);

  std::string id;
  Kind kind = Kind::kLasting;
  Severity severity = Severity::kWarning;
  std::string subject;  // tells apart findings of one id
  // The ranks at fault, sorted. A detector of one rank may leave this empty.
  std::vector<uint32_t> ranks;
  // The process of one of those ranks, since the trials of a sweep may share rank numbers. Traces omit it.
  uint32_t process = 0;
  uint64_t first_step = 0;
  uint64_t last_step = 0;
  double lost_s = 0;
  double speedup = 0;              // 0: unknown
  std::optional<pb::Phase> phase;  // where the time goes, if in one phase
  // For a sink that nothing claimed, this is its kind of time. Traces omit it.
  std::optional<KindOfTime> unclaimed;
  std::string message;
  std::optional<pb::Frame> location;
  std::vector<std::string> notes;
  std::string help;

  // The analysis sets these fields, and a detector leaves them alone.
  uint32_t number = 0;
  uint32_t attempt = 0;
  bool open = true;
  bool is_of_provisional_steps = false;  // Traces omit it.
};

}  // namespace stallwatch
