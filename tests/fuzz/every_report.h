#pragma once

#include "collector/import/input.h"

namespace stallwatch {

// Analyses the input, and writes it in each form that a user can ask for.
void WriteEveryReport(const Input& input, bool reanalyse);

}  // namespace stallwatch
