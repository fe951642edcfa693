#include "collector/diagnose/recorded_findings.h"

#include <algorithm>

#include "collector/diagnose/causes.h"
#include "collector/diagnose/tracker.h"

namespace stallwatch {
namespace {

// This limit is more than a tracker keeps, so a trace that stallwatch wrote seldom reaches it.
constexpr size_t kMaxRecorded = 4 * Tracker::kMaxOfEachSeverity;

}  // namespace

void RecordedFindings::Add(const pb::Record& record) {
  if (record.has_dropped_findings()) {
    dropped_by_writer_ = record.dropped_findings();
  } else if (record.finding().withdrawn()) {
    by_number_.erase(record.finding().number());
  } else {
    by_number_[record.finding().number()] = Finding::FromRecord(record.finding());
  }
  if (by_number_.size() > kMaxRecorded) {
    // The map is in the order of numbers, so this erases the oldest of the least severe findings.
    by_number_.erase(
        std::ranges::min_element(by_number_, {}, [](const auto& each) { return each.second.severity; }));
    ++dropped_by_reader_;
  }
}

std::vector<Finding> RecordedFindings::Findings() const {
  std::vector<Finding> findings;
  findings.reserve(by_number_.size());
  for (const auto& [number, finding] : by_number_) findings.push_back(finding);
  SortFindings(findings);
  return findings;
}

}  // namespace stallwatch
