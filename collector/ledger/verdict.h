// Decides what can be said of a run as a whole.
//
// The absence of findings is not enough for the all-clear. The job must also have ended well and run for long
// enough, the ledger must cover its steady steps, and most of their time must be tensor math. A rule that
// misses a fault therefore costs the advice, but cannot make the run look healthy.
#pragma once

#include <cstddef>
#include <vector>

#include "collector/ledger/accounts.h"
#include "collector/timeline/timeline.h"

namespace stallwatch {

struct RunVerdict {
  // Where several of these hold, the first is the verdict.
  enum Kind {
    kProblems,              // there are warnings or errors
    kEndedByException,      // a rank raised something other than KeyboardInterrupt
    kEndedWithErrorStatus,  // a rank exited with a status other than 0
    kNoSteps,               // no rank made a step
    kUnfinished,            // the records end before a rank did
    kNotes,                 // there are notes
    kTooShort,              // no rank has enough steady steps to judge
    kNotCovered,            // `share` of a rank's time was not seen
    kSpreadThin,            // `share` of a rank's time is not math, and `account` has the most of that
    kAllClear,
  };

  Kind kind = kAllClear;
  double share = 0;
  Account account = Account::kUnknown;
  const Rank* rank = nullptr;
  const pb::Frame* line = nullptr;  // of a large sink in `account` that has no finding
};

struct FindingCounts {
  size_t problems = 0;
  size_t notes = 0;
};

// `ranks` are those that the report is about.
RunVerdict ReachVerdict(const Timeline& timeline, const std::vector<const Rank*>& ranks,
                        FindingCounts findings);

// Several causes together matter from this many times the share at which one does: a third, against a fifth.
inline constexpr double kFactorOfSeveralCauses = 5.0 / 3;

}  // namespace stallwatch
