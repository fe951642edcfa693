// Decides which of two findings is the cause of the other, so that one problem gets one alert.
//
// One fault often trips several detectors. A slow loader on one rank is `data-starved` there, and also makes
// that rank a `straggler`. The relations come from the findings' own definitions; see finding_type.h.
#pragma once

#include <string>
#include <vector>

#include "collector/diagnose/finding.h"

namespace stallwatch {

// An explainer near its threshold claims a sink at one checkup and not at the next, and the two reports are
// then about the same time.
bool IsSameSink(const Finding& cause, const Finding& effect);

bool Explains(const Finding& cause, const Finding& effect);

// Adds `effect` to `cause` as a note, unless it would tell the reader nothing more. `place` is the effect's
// line as text, or "".
void Absorb(Finding& cause, const Finding& effect, const std::string& place);

// Sorts by severity and then by time lost, except that a cause comes before its effects.
void SortFindings(std::vector<Finding>& findings);

}  // namespace stallwatch
