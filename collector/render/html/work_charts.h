// Shows a step's work on the page. Each function returns "" if it has nothing to show.
#pragma once

#include <string>

#include "collector/ledger/step_work.h"

namespace stallwatch {

// Lists the modules as a tree that unfolds, with a bar for the forward and the backward time of each.
std::string ModuleTree(const RankView& view, const StepWork& work);

// Draws the rate of each counted operator against its operations for each byte, under the GPU's limits where
// those are known.
std::string RooflineChart(const RankView& view, const StepWork& work);

}  // namespace stallwatch
