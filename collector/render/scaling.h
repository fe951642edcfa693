// Says how well a job scales, from two runs with different numbers of ranks.
#pragma once

#include "collector/render/document.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// The section is empty if the runs have equally many ranks.
Section ScalingSection(const RunData& before, const RunData& after);

}  // namespace stallwatch
