// Follows findings from checkup to checkup: adds up their cost, and says when one begins, worsens or ends.
//
// Memory is bounded by keeping a limited number of findings of each severity, so no number of notes and
// warnings can push out an error. Findings that are no longer reported make room for new ones.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "collector/diagnose/detectors.h"

namespace stallwatch {

struct Notice {
  enum Change { kBegan, kWorsened, kEnded };

  Change change;
  Finding finding;
};

class Tracker {
 public:
  static constexpr size_t kMaxOfEachSeverity = 256;

  // What one detector said about all ranks. What it said before and omits now has ended.
  void Update(const Timeline& timeline, const Detector& detector, std::vector<Finding> reports,
              bool conclusive);
  // After all the updates of a checkup.
  void Announce(const Timeline& timeline, bool conclusive);

  std::vector<Notice> TakeNotices() { return std::exchange(notices_, {}); }
  // In the order of a report.
  std::vector<Finding> Findings(const Timeline& timeline) const;
  // Those about single ranks, whether another explains them or not. The most severe come first, and among
  // them the most recent, since a message to a server may not have room for all.
  std::vector<Finding> OpenRankFindings() const;
  // How many findings are missing from Findings for lack of room.
  uint64_t dropped() const { return dropped_; }

 private:
  struct Entry {
    const Detector* detector;
    Finding finding;         // the latest at its highest severity, with the cost of all
    size_t ended_ranks = 0;  // as of its latest report
    bool confirmed = false;
    bool rose = false;  // the last report was more severe than `finding`
    int misses = 0;
    double intensity = 0;  // the seconds lost in a step, or in one event
    uint64_t occurrences = 1;
    double alerted_intensity = -1;  // negative: never alerted
    uint64_t alerted_step = 0;
    bool alerted_as_open = false;
    bool was_told_by_cause = false;  // so it had no alert of its own, and has no end
    int checkups_held = 0;
  };

  void AddReport(Entry& entry, Finding report);
  bool HasRoomFor(const Detector& detector, const Finding& report) const;
  void DropOldFindings(Severity severity);
  const Entry* CauseOf(const Entry& effect) const;
  bool HasAlertedCauseOfLateness(const Entry& straggler) const;
  Finding WithEffects(const Timeline& timeline, const Entry& cause) const;

  std::vector<Entry> entries_;
  std::vector<Notice> notices_;
  uint32_t last_number_ = 0;
  uint64_t dropped_ = 0;
  // How many reports found no room in each detector's last update.
  absl::flat_hash_map<const Detector*, uint64_t> refused_;
};

}  // namespace stallwatch
