// The page's charts of memory. Each function returns "" if it has nothing to show.
#pragma once

#include <string>

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// These two stack the tensors by kind, for the rank's fullest GPU or else the host. The first follows one
// batch, and the second has the peak of each step.
std::string TensorsInBatchChart(const RankView& view);
std::string TensorsByStepChart(const RankView& view);

// Draws a line each for the process, its workers and its GPU.
std::string MemoryChart(const Rank& rank);

}  // namespace stallwatch
