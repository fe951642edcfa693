// Rebuilds a thread's Python stack over time from a profiler trace that was taken `with_stack`.
#pragma once

#include "collector/import/definitions.h"
#include "collector/import/track.h"

namespace stallwatch {

// The track holds the ids of stacks. It is always 0 for a trace that has none.
Track<uint32_t> FindStacks(const ProfilerEvents& events, TextId thread, Definitions& definitions);

}  // namespace stallwatch
