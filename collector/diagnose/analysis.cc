#include "collector/diagnose/analysis.h"

#include <algorithm>

#include "collector/diagnose/causes.h"

namespace stallwatch {
namespace {

// Checkups come twice a second. Deliberate detectors run at each in the first minutes, and then ever more
// rarely, but always twice within a window.
constexpr uint64_t kAgeForEachSkip = 120;
constexpr uint64_t kMaxCheckupsSkipped = 9;
// This is more than a tracker keeps, so it is seldom reached by a trace that stallwatch wrote.
constexpr size_t kMaxRecorded = 4 * Tracker::kMaxOfEachSeverity;

// Stands for the detectors that ran on the hosts.
constexpr Detector kOnHosts{Detector::kUrgent};

}  // namespace

void Analysis::Add(const pb::Record& record) {
  timeline_.Add(record);
  if (record.has_checkup()) {
    if (!adopts()) RunCheckup(record.checkup().conclusive());
    concluded_ = record.checkup().conclusive();
  } else if (!record.has_finding() && !record.has_dropped_findings()) {
    concluded_ = false;
  } else if (adopts()) {
    Adopt(record);
  }
}

void Analysis::Adopt(const pb::Record& record) {
  if (record.has_dropped_findings()) {
    dropped_by_writer_ = record.dropped_findings();
  } else if (record.finding().withdrawn()) {
    recorded_.erase(record.finding().number());
  } else {
    recorded_[record.finding().number()] = Finding::FromRecord(record.finding());
  }
  if (recorded_.size() > kMaxRecorded) {
    // The map is in the order of numbers, so this is the oldest of the least severe.
    recorded_.erase(
        std::ranges::min_element(recorded_, {}, [](const auto& each) { return each.second.severity; }));
    ++dropped_by_reader_;
  }
  timeline_.set_dropped_findings(dropped_by_writer_ + dropped_by_reader_);
}

void Analysis::Finish() {
  timeline_.RefreshWindows();
  if (!adopts() && !std::exchange(concluded_, true)) RunCheckup(/*conclusive=*/true);
}

std::vector<Finding> Analysis::Run(const Detector& detector, const std::vector<const Rank*>& ranks) const {
  std::vector<Finding> reports;
  if (detector.of_job != nullptr) reports = detector.of_job(timeline_);
  for (const Rank* rank : ranks) {
    std::optional<Finding> report =
        detector.of_rank != nullptr ? detector.of_rank({timeline_, *rank}) : std::nullopt;
    if (!report) continue;
    if (report->ranks.empty()) report->ranks = {rank->number()};
    report->process = rank->process;
    reports.push_back(*std::move(report));
  }
  std::erase_if(reports, [&](const Finding& report) {
    const StepRange range = timeline_.range();
    return std::ranges::count(timeline_.thresholds().ignored, report.id) > 0 ||
           report.first_step > range.last || (report.last_step > 0 && report.last_step < range.first);
  });
  for (Finding& report : reports) report.attempt = ranks.front()->info.attempt();
  return reports;
}

void Analysis::RunCheckup(bool conclusive) {
  const std::vector<const Rank*> ranks = timeline_.CurrentRanks();
  if (ranks.empty()) return;
  const bool deliberates = ++checkups_ >= next_deliberate_checkup_ || conclusive || joins_hosts_;
  if (deliberates) {
    next_deliberate_checkup_ = checkups_ + 1 + std::min(checkups_ / kAgeForEachSkip, kMaxCheckupsSkipped);
    timeline_.RefreshWindows();
  }
  for (const Detector& detector : Detectors()) {
    if (joins_hosts_ && detector.of_job == nullptr) continue;
    if (detector.pace == Detector::kUrgent || deliberates)
      tracker_.Update(timeline_, detector, Run(detector, ranks), conclusive);
  }
  if (joins_hosts_) tracker_.Update(timeline_, kOnHosts, host_findings_, conclusive);
  tracker_.Announce(timeline_, conclusive);
  timeline_.set_dropped_findings(tracker_.dropped());
}

std::vector<Finding> Analysis::Findings() const {
  if (!adopts()) return tracker_.Findings(timeline_);
  std::vector<Finding> findings;
  findings.reserve(recorded_.size());
  for (const auto& [number, finding] : recorded_) findings.push_back(finding);
  SortFindings(findings);
  return findings;
}

}  // namespace stallwatch
