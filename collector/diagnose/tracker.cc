#include "collector/diagnose/tracker.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <tuple>

#include "collector/base/text.h"
#include "collector/diagnose/causes.h"

namespace stallwatch {
namespace {

using Kind = Finding::Kind;

constexpr double kMuchWorse = 2.5;
// A cost near the threshold comes and goes.
constexpr int kMissesThatEndLasting = 4;
// A straggler needs the same steps from all ranks, so it shows a little after the late rank's own finding.
constexpr int kCheckupsToAwaitStraggler = 6;

void AddRanks(std::vector<uint32_t>& ranks, const std::vector<uint32_t>& more) {
  ranks.insert(ranks.end(), more.begin(), more.end());
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
}

bool IsSame(const Finding& a, const Finding& b) {
  return a.id == b.id && a.subject == b.subject && a.attempt == b.attempt;
}

// One finding for each subject: the worst rank's, naming all the ranks that are as bad.
std::vector<Finding> MergeRanks(std::vector<Finding> reports) {
  std::ranges::stable_sort(reports, std::ranges::greater(),
                           [](const Finding& report) { return std::pair(report.severity, report.lost_s); });
  std::vector<Finding> merged;
  for (Finding& report : reports) {
    const auto same = std::ranges::find_if(merged, [&](const Finding& each) { return IsSame(each, report); });
    if (same == merged.end()) {
      merged.push_back(std::move(report));
    } else if (same->severity == report.severity) {
      same->ranks.insert(same->ranks.end(), report.ranks.begin(), report.ranks.end());
    }
  }
  for (Finding& finding : merged) AddRanks(finding.ranks, {});
  return merged;
}

uint64_t StepCount(const Finding& finding) {
  return SaturatingSub(finding.last_step, finding.first_step) + 1;
}

double Intensity(const Finding& report) {
  if (report.kind == Kind::kLasting) return report.lost_s / StepCount(report);
  return report.kind == Kind::kEvent ? report.lost_s : 0;
}

// What the job was doing when a rank failed has not been got over.
bool HasEndedRank(const Timeline& timeline, const Finding& finding) {
  return std::ranges::any_of(timeline.ranks(), [&](const Rank* rank) {
    return rank->exit && rank->info.attempt() == finding.attempt &&
           rank->current_step() <= finding.last_step + 1 && !rank->HasFinished();
  });
}

bool MayTurnOutStraggler(const Timeline& timeline, const Finding& finding) {
  return CanMakeRankLate(finding) && std::ranges::any_of(timeline.CurrentRanks(), [&](const Rank* rank) {
           return !rank->groups.empty() && !std::ranges::binary_search(finding.ranks, rank->number());
         });
}

}  // namespace

void Tracker::AddReport(Entry& entry, Finding report) {
  Finding& known = entry.finding;
  const double intensity = Intensity(report);
  // While the window fills with the steps that were alerted, the cost rises though nothing has changed.
  if (report.kind == Kind::kLasting && entry.alerted_as_open && report.first_step <= entry.alerted_step) {
    entry.alerted_intensity = std::max(entry.alerted_intensity, intensity);
  }
  const uint64_t new_steps = std::min(SaturatingSub(report.last_step, known.last_step), StepCount(report));
  double lost_s = report.lost_s;
  if (report.kind == Kind::kLasting) lost_s = known.lost_s + intensity * new_steps;
  if (report.kind == Kind::kEvent) {
    lost_s = known.lost_s + (new_steps > 0 ? report.lost_s : 0);
    entry.occurrences += new_steps > 0 ? 1 : 0;
  }
  const uint64_t last_step = std::max(known.last_step, report.last_step);
  const bool is_milder_event = report.kind == Kind::kEvent && intensity < entry.intensity;
  if (report.severity > known.severity || (report.severity == known.severity && !is_milder_event)) {
    if (known.open) report.first_step = std::min(known.first_step, report.first_step);
    if (report.kind == Kind::kEvent) AddRanks(report.ranks, known.ranks);
    report.number = known.number;
    known = std::move(report);
    entry.intensity = intensity;
  }
  known.lost_s = lost_s;
  known.last_step = last_step;
}

// An error always has room: the detectors report only a few for each rank at one time. Anything else is
// refused only while the limit is filled by findings that are still being reported. Dropping one of those
// would bring it back at the next checkup, with another alert.
bool Tracker::HasRoomFor(const Detector& detector, const Finding& report) const {
  const auto competes = [&](const Entry& entry) {
    // Update has already counted a miss for all of this detector's entries.
    const int misses_if_current = entry.detector == &detector ? 1 : 0;
    return entry.finding.severity == report.severity && entry.misses <= misses_if_current;
  };
  return report.severity == Severity::kError ||
         std::cmp_less(std::ranges::count_if(entries_, competes), kMaxOfEachSeverity);
}

// Those of earlier attempts go first. Then errors go by age, so the newest is always kept, and others by
// cost.
void Tracker::DropOldFindings(Severity severity) {
  const auto has_severity = [&](const Entry& entry) { return entry.finding.severity == severity; };
  const auto must_stay = [&](const Entry& entry) {
    const bool may_go_on = entry.finding.kind == Kind::kLasting && entry.finding.open;
    return !has_severity(entry) || entry.misses == 0 || may_go_on;
  };
  const auto worth = [&](const Entry& entry) {
    const double cost = severity == Severity::kError ? 0 : entry.finding.lost_s;
    return std::tuple(must_stay(entry), entry.finding.attempt, cost, -entry.misses);
  };
  while (std::cmp_greater(std::ranges::count_if(entries_, has_severity), kMaxOfEachSeverity)) {
    const auto least = std::ranges::min_element(entries_, {}, worth);
    if (must_stay(*least)) return;
    const Finding finding = std::move(least->finding);
    entries_.erase(least);
    if (finding.kind != Kind::kFleeting) ++dropped_;
    // What was only told as part of it goes too, or that would now be alerted as if it were new.
    std::erase_if(entries_, [&](const Entry& each) {
      return each.misses > 0 && each.alerted_intensity < 0 && Explains(finding, each.finding) &&
             CauseOf(each) == nullptr;
    });
  }
}

void Tracker::Update(const Timeline& timeline, const Detector& detector, std::vector<Finding> reports,
                     bool conclusive) {
  for (Entry& entry : entries_) entry.misses += entry.detector == &detector ? 1 : 0;
  const size_t ended_ranks =
      std::ranges::count_if(timeline.ranks(), [](const Rank* rank) { return rank->exit.has_value(); });
  uint64_t refused = 0;
  for (Finding& report : MergeRanks(std::move(reports))) {
    auto entry =
        std::ranges::find_if(entries_, [&](const Entry& each) { return IsSame(each.finding, report); });
    if (entry != entries_.end()) {
      // A note that becomes a warning has to be seen as one twice, too.
      const bool rises = report.severity > entry->finding.severity && detector.pace == Detector::kDeliberate;
      if (rises && !conclusive && !std::exchange(entry->rose, true))
        report.severity = entry->finding.severity;
      entry->rose &= rises;
      entry->confirmed = true;
      // The ranks of a hung job are ended one by one, and what is left no longer shows the hang.
      const bool falls_apart = report.kind == Kind::kOngoing && entry->finding.severity == Severity::kError &&
                               entry->finding.open && entry->ended_ranks != ended_ranks;
      if (!falls_apart) {
        entry->ended_ranks = ended_ranks;
        AddReport(*entry, std::move(report));
      }
    } else if (HasRoomFor(detector, report)) {
      report.number = ++last_number_;
      const double intensity = Intensity(report);
      entry = entries_.insert(entries_.end(), {.detector = &detector,
                                               .finding = std::move(report),
                                               .ended_ranks = ended_ranks,
                                               .intensity = intensity});
    } else {
      ++refused;
      continue;
    }
    entry->misses = 0;
    entry->confirmed |= conclusive || detector.pace == Detector::kUrgent;
  }
  // A report that is refused comes again at every checkup, so only a rise in their number is counted.
  dropped_ += SaturatingSub(refused, refused_[&detector]);
  refused_[&detector] = refused;
  std::erase_if(entries_, [&](Entry& entry) {
    Finding& finding = entry.finding;
    if (entry.detector != &detector || entry.misses == 0) return false;
    entry.confirmed |= finding.kind == Kind::kEvent;
    if (finding.kind == Kind::kLasting && entry.misses >= kMissesThatEndLasting) finding.open = false;
    if (finding.kind == Kind::kOngoing && finding.open && !HasEndedRank(timeline, finding))
      finding.open = false;
    return !entry.confirmed;
  });
}

const Tracker::Entry* Tracker::CauseOf(const Entry& effect) const {
  const auto cause = std::ranges::find_if(
      entries_, [&](const Entry& each) { return Explains(each.finding, effect.finding); });
  return cause != entries_.end() ? &*cause : nullptr;
}

// Then its rank and its line have been told, and a second alert would be about the same problem.
bool Tracker::HasAlertedCauseOfLateness(const Entry& straggler) const {
  return straggler.finding.id == id::kStraggler && std::ranges::any_of(entries_, [&](const Entry& each) {
           return each.alerted_as_open && CanMakeRankLate(each.finding) &&
                  each.finding.ranks == straggler.finding.ranks && Explains(straggler.finding, each.finding);
         });
}

Finding Tracker::WithEffects(const Timeline& timeline, const Entry& cause) const {
  Finding finding = cause.finding;
  if (cause.occurrences > 1) {
    finding.notes.push_back(absl::StrFormat("this happened %s, and cost %s in all",
                                            FormatCount(cause.occurrences, "time"),
                                            FormatDuration(finding.lost_s)));
  }
  std::vector<const Finding*> effects;
  for (const Entry& entry : entries_) {
    if (Explains(cause.finding, entry.finding)) effects.push_back(&entry.finding);
  }
  // The costliest comes last, and so has the last word on the line.
  std::ranges::stable_sort(effects, {}, &Finding::lost_s);
  for (const Finding* effect : effects)
    Absorb(finding, *effect, effect->location ? timeline.Place(*effect->location) : "");
  return finding;
}

void Tracker::Announce(const Timeline& timeline, bool conclusive) {
  std::vector<Finding> news;
  std::vector<uint32_t> worsened;
  for (Entry& entry : entries_) {
    const Finding& finding = entry.finding;
    if (!entry.confirmed || (finding.severity == Severity::kNote && finding.kind != Kind::kFleeting))
      continue;
    if (!finding.open) {
      if (std::exchange(entry.alerted_as_open, false) && !entry.was_told_by_cause)
        notices_.push_back({Notice::kEnded, finding});
      continue;
    }
    const bool is_worse = entry.alerted_as_open && entry.intensity > kMuchWorse * entry.alerted_intensity;
    if ((entry.alerted_as_open && !is_worse) || CauseOf(entry) != nullptr) continue;
    if (!conclusive && MayTurnOutStraggler(timeline, finding) &&
        entry.checkups_held++ < kCheckupsToAwaitStraggler)
      continue;
    entry.was_told_by_cause = !is_worse && HasAlertedCauseOfLateness(entry);
    entry.alerted_as_open = true;
    entry.alerted_step = finding.last_step;
    entry.alerted_intensity = entry.intensity;
    if (is_worse) worsened.push_back(finding.number);
    if (!entry.was_told_by_cause) news.push_back(WithEffects(timeline, entry));
  }
  SortFindings(news);
  for (Finding& finding : news) {
    const bool is_worse = std::ranges::count(worsened, finding.number) > 0;
    notices_.push_back({is_worse ? Notice::kWorsened : Notice::kBegan, std::move(finding)});
  }
  // This comes last so that every finding has had its alert before it can be dropped.
  for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kNote})
    DropOldFindings(severity);
}

std::vector<Finding> Tracker::OpenRankFindings() const {
  std::vector<const Entry*> open;
  for (const Entry& entry : entries_) {
    if (entry.confirmed && entry.finding.open && entry.detector->of_rank != nullptr) open.push_back(&entry);
  }
  std::ranges::stable_sort(open, std::ranges::greater(), [](const Entry* entry) {
    return std::tuple(entry->finding.severity, -entry->misses, entry->finding.lost_s);
  });
  std::vector<Finding> findings;
  findings.reserve(open.size());
  for (const Entry* entry : open) findings.push_back(entry->finding);
  return findings;
}

std::vector<Finding> Tracker::Findings(const Timeline& timeline) const {
  std::vector<Finding> findings;
  for (const Entry& entry : entries_) {
    if (!entry.confirmed || entry.finding.kind == Kind::kFleeting) continue;
    if (entry.alerted_intensity >= 0 || CauseOf(entry) == nullptr)
      findings.push_back(WithEffects(timeline, entry));
  }
  SortFindings(findings);
  return findings;
}

}  // namespace stallwatch
