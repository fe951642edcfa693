#pragma once

#include "collector/import/definitions.h"
#include "collector/import/host_phases.h"
#include "collector/import/track.h"

namespace stallwatch {

// The stepping thread's Python stack over time, in a trace taken `with_stack`. Otherwise always 0.
Track<uint32_t> FindStacks(const ProfilerEvents& events, const HostPhases& host, Definitions& definitions);

}  // namespace stallwatch
