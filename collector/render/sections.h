// The parts of a report that the text, Markdown and HTML forms share.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "collector/render/document.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// The overview has a line such as "80 steps in 12 s, on 2 ranks", what could not be read, and how the job
// ended.
Section OverviewSection(const RunData& run);

// Returns the sections that follow the findings.
std::vector<Section> DetailSections(const RunData& run);

// Returns the names and values of the facts that the trace holds about the run. The job's variables and
// command line are not among them.
std::vector<std::pair<std::string, std::string>> Environment(const RunData& run);

}  // namespace stallwatch
