#pragma once

#include <string>

#include "collector/render/finding_text.h"
#include "collector/render/run_data.h"

namespace stallwatch {

std::string TextReport(const RunData& run, Colour colour);

// For an issue: the verdict and findings in view, and the tables folded away.
std::string MarkdownReport(const RunData& run);

}  // namespace stallwatch
