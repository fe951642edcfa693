// The last stage of the fuzzers that read a whole run. A hostile input that a reader accepts can still crash
// a report, or carry an escape sequence to the user's terminal, so the reports are made too.
#pragma once

#include "collector/import/input.h"

namespace stallwatch {

// Analyses the input, and writes it in each form that a user can ask for.
void WriteEveryReport(const Input& input, bool reanalyse);

}  // namespace stallwatch
