#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/base/finding_ids.h"
#include "proto/records.pb.h"

namespace stallwatch {

enum class Severity {
  kNote = pb::Finding::NOTE,
  kWarning = pb::Finding::WARNING,
  kError = pb::Finding::ERROR
};

std::string_view SeverityName(Severity severity);

struct Finding {
  // How the reports of successive checkups add up.
  enum class Kind {
    kLasting,   // `lost_s` is that of a window of steps, which moves on
    kEvent,     // it has happened; a report about a later step is another time that it did
    kOngoing,   // each report replaces the one before, and it ends when there is none
    kFleeting,  // said once while the job runs, and not kept
  };

  static Finding FromRecord(const pb::Finding& record);
  pb::Finding ToRecord() const;

  std::string id;
  Kind kind = Kind::kLasting;
  Severity severity = Severity::kWarning;
  std::string subject;          // tells apart findings of one id
  std::vector<uint32_t> ranks;  // at fault, sorted; a detector of one rank may leave it empty
  uint32_t process = 0;  // one of those ranks, since the trials of a sweep may share numbers; not in traces
  uint64_t first_step = 0;
  uint64_t last_step = 0;
  double lost_s = 0;
  double speedup = 0;              // 0: unknown
  std::optional<pb::Phase> phase;  // where the time goes, if in one phase
  std::string message;
  std::optional<pb::Frame> location;
  std::vector<std::string> notes;
  std::string help;

  // Set by the tracker.
  uint32_t number = 0;
  uint32_t attempt = 0;
  bool open = true;
};

}  // namespace stallwatch
