// Connects a slow loop to an import that failed near it. Many models try to import a fused kernel, and
// quietly run a loop in Python if it is not installed.
#pragma once

#include <string>

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

// If the finding's line may run in place of a module that could not be imported, this adds a note on that,
// and returns `fix` with the advice to install it. Otherwise it returns `fix`.
std::string WithMissingKernel(Finding& finding, const RankView& view, const std::string& fix);

}  // namespace stallwatch
