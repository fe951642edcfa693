// Draws sampled Python stacks as a flame graph that needs no script.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>

#include "collector/timeline/timeline.h"

namespace stallwatch {

// Returns the stacks of the samples that `keep` accepts, as nested HTML boxes with callers above callees, or
// "" if there are none.
std::string FlameGraph(const Timeline& timeline, const StepAggregate& aggregate,
                       absl::FunctionRef<bool(const SampleKey&)> keep);

}  // namespace stallwatch
