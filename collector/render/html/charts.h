// The charts of the HTML report, as SVG. Their size does not grow with the run. Each is "" with nothing to
// show.
#pragma once

#include <string>

#include "collector/render/run_data.h"

namespace stallwatch {

// Stacked phase times by step, under a band for each finding.
std::string StepChart(const RunData& run, const Rank& rank);

// Ranks by steps, coloured by the time that a rank did not spend waiting for others.
std::string RankHeatMap(const RunData& run);

std::string MemoryChart(const Rank& rank);

}  // namespace stallwatch
