// Decides, where two findings cover the same time, which is the cause.
#pragma once

#include <vector>

#include "collector/diagnose/finding.h"

namespace stallwatch {

// The subject of a stuck-step that follows a death, and so does not explain it.
inline constexpr const char* kWaitForDeadRank = "dead rank";

bool Explains(const Finding& cause, const Finding& effect);

// Whether a `straggler` finding about the same rank would explain it.
bool CanMakeRankLate(const Finding& finding);

// Keeps what is worth keeping of `effect` in `cause`. `place` is the effect's line as text, or "".
void Absorb(Finding& cause, const Finding& effect, const std::string& place);

// Root cause first, then by severity and by time lost.
void SortFindings(std::vector<Finding>& findings);

}  // namespace stallwatch
