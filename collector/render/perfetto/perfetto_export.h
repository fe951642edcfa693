// Turns a run's records into a timeline for ui.perfetto.dev, in which each rank is a process with tracks for
// its steps, phases, lines and GPU work. The records are converted as they are read, and not kept.
#pragma once

#include <absl/status/status.h>

#include <ostream>

#include "collector/render/run_data.h"

namespace stallwatch {

// Reads `input` into `run`, and writes the timeline of the steps and ranks that `run` selects to `out`.
absl::Status ExportPerfetto(const Input& input, const ProgressSink& progress, RunData& run,
                            std::ostream& out);

}  // namespace stallwatch
