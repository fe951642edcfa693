// Turns the marks of a profiler trace into the boundaries that the shim would have written.
//
// Loaders, optimizers and backward passes carry over directly. The hazard is the module call, which a trace
// does not record: a model's operators look like those that clip gradients or update a metric. Operators are
// therefore reported as a module call only where a model is expected, which is after a batch, before a
// backward pass, or anywhere in a trace that never goes backward.
#pragma once

#include <cstdint>
#include <vector>

#include "collector/import/host_marks.h"

namespace stallwatch {

struct TimedBoundary {
  uint64_t time_ns;
  pb::Boundary::Event event;
  uint32_t flags = 0;
  TextId optimizer = 0;
};

// Returns the boundaries in the order of time. One with EVENT_NONE only ends a span, as at the end of a
// ProfilerStep range.
std::vector<TimedBoundary> FindBoundaries(const ProfilerEvents& events, const HostMarks& marks);

}  // namespace stallwatch
