#pragma once

#include <string>
#include <vector>

#include "collector/detect/analysis.h"

namespace stallwatch {

// Finishes the analysis, and writes it in each form that a user can ask for.
void WriteEveryReport(Analysis& analysis, const std::vector<std::string>& shortfalls);

}  // namespace stallwatch
