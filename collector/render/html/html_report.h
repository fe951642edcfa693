// Lays out a whole report as a web page, with charts and flame graphs.
#pragma once

#include <string>

#include "collector/render/run_data.h"

namespace stallwatch {

// The page has no scripts and fetches nothing, so it is safe to open one that a stranger sent.
std::string HtmlReport(const RunData& run);

}  // namespace stallwatch
