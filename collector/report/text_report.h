#pragma once

#include <string>

#include "collector/output/finding_text.h"
#include "collector/report/run_data.h"

namespace stallwatch {

std::string TextReport(const RunData& run, Colour colour);

// For an issue: the verdict and findings in view, and the tables folded away.
std::string MarkdownReport(const RunData& run);

}  // namespace stallwatch
