#pragma once

#include <absl/functional/function_ref.h>

#include <string>

#include "collector/timeline/timeline.h"

namespace stallwatch {

// The stacks of the spots that `keep` takes, as nested HTML boxes with callers above callees. "" if there are
// none.
std::string FlameGraph(const Timeline& timeline, const StepAggregate& aggregate,
                       absl::FunctionRef<bool(const SampleKey&)> keep);

}  // namespace stallwatch
