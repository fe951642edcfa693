// The charts of the HTML report, as SVG whose size does not grow with the run. Each function returns "" if it
// has nothing to show.
#pragma once

#include <string>

#include "collector/render/run_data.h"

namespace stallwatch {

// Draws each step's phase times as a stacked bar, under a band for each finding.
std::string StepChart(const RunData& run, const Rank& rank);

// Draws a grid of ranks by steps, coloured by the time that a rank did not spend waiting for others.
std::string RankHeatMap(const RunData& run);

}  // namespace stallwatch
