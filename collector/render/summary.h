// The few lines that say how a run went.
#pragma once

#include <string>
#include <vector>

#include "collector/render/finding_text.h"

namespace stallwatch {

// Those that trained, or that something is said about.
std::vector<const Rank*> RanksToReport(const std::vector<const Rank*>& ranks,
                                       const std::vector<Finding>& findings);

// "nothing is wrong", "2 warnings", or why there is no telling.
std::string Verdict(const std::vector<const Rank*>& ranks, const std::vector<Finding>& findings);

// Those of all its threads, unless a range of steps was chosen: only the timed ones have numbers.
uint64_t StepsToReport(const Rank& rank);

// "50 ms a step: data 2%, forward 30%, ...": of an average one of `steps`.
std::string SplitText(const PhaseTimes& times, uint64_t steps);

// What lies outside the split or is hidden in it: start-up, validation, compiling, recomputation. May be "".
std::string AsidesText(const Rank& rank);

// Of its latest steps: exposed, hidden, and waiting for a peer. "" where that is unknown.
std::string CommunicationText(const Timeline& timeline, const Rank& rank);

// Why the rank ended, unless it simply finished: an exception, Ctrl-C or a signal. Each is safe to print.
std::vector<std::string> EndingLines(const Timeline& timeline, const Rank& rank);

// What the run could not see, lost records included.
std::vector<std::string> BlindSpots(const Timeline& timeline);

// "training runs, at 5.2 s a step: ...", for the time that a rank has run so far.
std::string PaceText(const Rank& rank);

// Of the job's latest attempt; "" if it has nothing to report. `folder` may be "".
std::string ExitSummary(const Timeline& timeline, const std::vector<Finding>& findings,
                        const std::string& folder, Colour colour);

}  // namespace stallwatch
