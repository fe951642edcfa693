// Decides what can be said of a run as a whole.
//
// The absence of findings is not enough for the all-clear. The job must also have ended well, and must have
// run for long enough that a lasting slowness would have shown.
#pragma once

#include <vector>

#include "collector/timeline/rank.h"

namespace stallwatch {

// Where several of these hold, the first is the verdict.
enum class RunVerdict {
  kProblems,              // there are warnings or errors
  kEndedByException,      // a rank raised something other than KeyboardInterrupt
  kEndedWithErrorStatus,  // a rank exited with a status other than 0
  kNoSteps,               // no rank trained
  kUnfinished,            // the records end before a rank did
  kTooShort,              // no rank has enough steady steps to judge
  kAllClear,
};

// `ranks` are those that the report is about. `has_problems` says whether it has a warning or an error.
RunVerdict ReachVerdict(const std::vector<const Rank*>& ranks, bool has_problems);

}  // namespace stallwatch
