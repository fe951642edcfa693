// Compares two runs for `stallwatch diff`: their step times, phases, lines, operators, kernels and
// environments.
#pragma once

#include <vector>

#include "collector/render/document.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// Returns what changed from run A to run B, with the verdict first. Each run must have a rank with a step.
std::vector<Section> DiffSections(const RunData& before, const RunData& after);

}  // namespace stallwatch
