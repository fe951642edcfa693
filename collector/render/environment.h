// The facts about the machine and the software that a run had.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "collector/render/run_data.h"

namespace stallwatch {

// Returns the names and values of the facts that the trace holds about the run. The job's variables and
// command line are not among them.
std::vector<std::pair<std::string, std::string>> Environment(const RunData& run);

}  // namespace stallwatch
