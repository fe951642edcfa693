// Lays out a whole report for a terminal, or as Markdown.
#pragma once

#include <string>

#include "collector/render/finding_text.h"
#include "collector/render/run_data.h"

namespace stallwatch {

std::string TextReport(const RunData& run, Colour colour);

// The Markdown is meant for an issue: the verdict and the findings are in view, and the tables are folded
// away.
std::string MarkdownReport(const RunData& run);

}  // namespace stallwatch
