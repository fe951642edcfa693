// Turns one rank's profiler events into the records that a watched job would have left.
#pragma once

#include <string>
#include <vector>

#include "collector/import/definitions.h"
#include "collector/import/profiler_events.h"

namespace stallwatch {

// A serialised pb::Chunk for each step, and a last one for the time after them. The records have no process.
// `with_detail` adds every kernel and every range, which only an export needs.
std::vector<std::string> RecordsByStep(const ProfilerEvents& events, Definitions& definitions,
                                       bool with_detail);

}  // namespace stallwatch
