// Says why a trace stops before its job's end, where that can be told.
//
// Kubernetes has the kernel kill every process of a container that runs out of memory, and so the collector
// too. Nothing then records the death, and only a reader of the trace can know that it will not go on.
#pragma once

#include <optional>

#include "collector/diagnose/finding.h"
#include "collector/timeline/timeline.h"

namespace stallwatch {

// The trace must no longer be written. Returns a finding if it stops as the host's memory was running out.
std::optional<Finding> ExplainCutOff(const Timeline& timeline);

}  // namespace stallwatch
