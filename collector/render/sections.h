// The parts of a report that the text, Markdown and HTML forms share.
#pragma once

#include <vector>

#include "collector/render/document.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// The overview has a line such as "80 steps in 12 s, on 2 ranks", what could not be read, how the job ended,
// and the ledger's lines.
Section OverviewSection(const RunData& run);

// Returns the sections that follow the findings.
std::vector<Section> DetailSections(const RunData& run);

}  // namespace stallwatch
