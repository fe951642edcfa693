// The tables of a report that divide a step's work by module, by line and by operator.
#pragma once

#include <vector>

#include "collector/render/document.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// The page has a tree in place of the section with this title.
inline constexpr std::string_view kModulesTitle = "Modules, for each step";

// The sections have no rows if no step was profiled.
std::vector<Section> WorkSections(const RunData& run, const Rank& rank);

}  // namespace stallwatch
