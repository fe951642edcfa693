// Everything that defines one type of finding, such as `gc-pause`: its id, its text, its detectors, and how
// it relates to other findings.
//
// Each file in failures/ and explainers/ ends with one FindingType, and catalog.h lists them. No other code
// tests a finding's id. Code that must treat some findings specially reads a property here instead.
#pragma once

#include <climits>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "collector/diagnose/finding.h"
#include "collector/ledger/sinks.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

struct FindingType;

enum class Pace {
  // The detector runs at every checkup, and its first report is believed.
  kUrgent,
  // The detector runs less often as the job ages, and must report a finding twice in a row before it is
  // alerted. The delay gives the finding's cause, if it has one, time to show.
  kDeliberate,
};

// A rule that reads the timeline and reports what holds now. It keeps no state: the tracker follows its
// reports from one checkup to the next. Exactly one of `of_rank` and `of_job` is set.
struct Detector {
  Pace pace;
  // Judges one rank. In a job with a server, each host runs these for its own ranks.
  std::optional<Finding> (*of_rank)(const RankView&) = nullptr;
  // Compares ranks. A server runs these too, on the records of all hosts.
  std::vector<Finding> (*of_job)(const Timeline&) = nullptr;
  // Detectors run in ascending order, and those that give none run last. Findings are numbered as they first
  // appear, and a report lists two of equal severity and cost by their numbers.
  int order = INT_MAX;
};

// Which findings of the other type a relation covers.
enum class Reach {
  kSameRank,    // those that share a rank and a step with the cause
  kAnyRank,     // those that share a step with the cause
  kAfterwards,  // those of any rank that begin at most a step after the cause, while that is an open error
};

struct Relation {
  const FindingType* other;
  Reach reach;
  // If this is set, the relation holds only for a cause with this subject.
  std::string_view subject_of_cause;
};

// Evidence that costs the job or the collector too much to be gathered all the time.
enum class Evidence {
  // The stacks of all threads of a rank and its workers, in Rank::snapshot. A snapshot is taken at every
  // checkup at which it is wanted, so a request must stop once it has a recent one.
  kSnapshot,
  // The times and lines of the operators and autograd nodes of one step, in Rank::node_profile. The collector
  // spaces profiles out, and keeps their cost within a budget.
  kStepProfile,
  // The same for one call of the model with no backward pass, in Rank::call_profile. It is taken at the next
  // call, so a request for validation's operators must be made while validation runs.
  kCallProfile,
  // The lines of small tensors, in the tables of Rank::holders. They are taken for as long as they are
  // wanted.
  kSmallBlocks,
};

struct EvidenceRequest {
  Evidence evidence;
  bool (*is_wanted)(const RankView&);
};

struct FindingType {
  // Users' scripts rely on ids, so an id is never renamed.
  const char* id = "";
  // `stallwatch explain` prints these three texts, and docs/findings.md is made from them.
  std::string_view meaning;
  std::string_view rule;
  std::string_view fixes;

  std::initializer_list<Detector> detectors;
  std::initializer_list<EvidenceRequest> evidence;

  // Returns whether the finding can explain the ledger's entries of that kind. It claims them for as long as
  // one of its detectors warns. What nothing claims is a `time-sink`, so a strict rule cannot hide the time.
  bool (*claims)(const KindOfTime&) = nullptr;

  // Where one finding explains another, only the cause is alerted. A relation is stated once, by either
  // side, so that a new finding need not edit the file of an old one.
  std::initializer_list<Relation> explains;
  std::initializer_list<Relation> explained_by;

  // The finding slows its own rank, which can then come late to collectives.
  bool can_make_rank_late = false;
  // The finding says that a rank comes late. It explains that rank's findings that `can_make_rank_late`, and
  // takes over the line and the help of the costliest finding that it explains there.
  bool reports_late_rank = false;
  // The finding says only that time was lost. Any other finding that accounts for enough of that time
  // explains it.
  bool is_symptom = false;
  // The message begins by naming a step, so a headline need not.
  bool names_its_step = false;
  // The finding is about a sink that nothing claimed. Any finding that later claims the same time explains
  // it.
  bool is_unclaimed_time = false;
  // The finding's lost time is that of useless steps of normal length, so it cannot explain a symptom.
  bool leaves_pace_unchanged = false;
  // As an error, the finding means that the job hangs, and STALLWATCH_KILL_STUCK acts on it.
  bool is_hang = false;
  // `stallwatch diff` cites the finding when it compares runs with different numbers of ranks.
  bool limits_scaling = false;
  // With this subject, the finding is the result of a rank's death. It then does not explain the death, and
  // is listed after that rank's errors.
  std::string_view subject_after_death;
};

}  // namespace stallwatch
