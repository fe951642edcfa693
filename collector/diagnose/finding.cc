#include "collector/diagnose/finding.h"

#include <algorithm>
#include <cmath>

namespace stallwatch {
namespace {

// A damaged file may hold a NaN, which would break the sorting of findings.
double Finite(double value) { return std::isfinite(value) ? value : 0; }

}  // namespace

std::string_view SeverityName(Severity severity) {
  if (severity == Severity::kError) return "error";
  return severity == Severity::kWarning ? "warning" : "note";
}

Finding Finding::FromRecord(const pb::Finding& record) {
  Finding finding{
      .id = record.id(),
      .severity = static_cast<Severity>(std::clamp<int>(record.severity(), 0, pb::Finding::ERROR)),
      .subject = record.subject(),
      .ranks = {record.ranks().begin(), record.ranks().end()},
      .first_step = record.first_step(),
      .last_step = record.last_step(),
      .lost_s = Finite(record.lost_s()),
      .speedup = Finite(record.speedup()),
      .message = record.message(),
      .notes = {record.notes().begin(), record.notes().end()},
      .help = record.help(),
      .number = record.number(),
      .attempt = record.attempt(),
      .open = record.open()};
  if (record.has_phase()) finding.phase = record.phase();
  if (record.has_location()) finding.location = record.location();
  return finding;
}

pb::Finding Finding::ToRecord() const {
  pb::Finding record;
  record.set_number(number);
  record.set_id(id);
  record.set_severity(static_cast<pb::Finding::Severity>(severity));
  record.set_subject(subject);
  record.mutable_ranks()->Add(ranks.begin(), ranks.end());
  record.set_first_step(first_step);
  record.set_last_step(last_step);
  record.set_lost_s(lost_s);
  record.set_speedup(speedup);
  if (phase) record.set_phase(*phase);
  record.set_message(message);
  if (location) *record.mutable_location() = *location;
  for (const std::string& note : notes) record.add_notes(note);
  record.set_help(help);
  record.set_attempt(attempt);
  record.set_open(open);
  return record;
}

void Finding::AddRanks(const std::vector<uint32_t>& more) {
  ranks.insert(ranks.end(), more.begin(), more.end());
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
}

}  // namespace stallwatch
