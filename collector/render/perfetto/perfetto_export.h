#pragma once

#include <absl/status/status.h>

#include <ostream>

#include "collector/render/run_data.h"

namespace stallwatch {

// Reads `input` into `run`, and writes what that selects as a timeline for ui.perfetto.dev.
absl::Status ExportPerfetto(const Input& input, const ProgressSink& progress, RunData& run,
                            std::ostream& out);

}  // namespace stallwatch
