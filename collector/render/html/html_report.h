#pragma once

#include <string>

#include "collector/render/run_data.h"

namespace stallwatch {

// One page with no scripts and nothing to fetch, so that it is safe to open from a stranger.
std::string HtmlReport(const RunData& run);

}  // namespace stallwatch
