// The parts of a report that the text, Markdown and HTML forms share.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "collector/render/document.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// "80 steps in 12 s on 2 ranks", how the job ended, and what was selected.
Section OverviewSection(const RunData& run);

// All that follows the findings.
std::vector<Section> DetailSections(const RunData& run);

// Names and values. Only what the trace holds, which is nothing of the job's variables or command line.
std::vector<std::pair<std::string, std::string>> Environment(const RunData& run);

}  // namespace stallwatch
