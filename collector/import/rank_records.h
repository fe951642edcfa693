// Turns one rank's profiler events into the records that a watched job would have left.
//
// The trace holds exact times where a watched job has samples, so each piece of time with one stack, phase
// and wait becomes a Sample of just that weight. The detectors then need not know where the records came
// from.
#pragma once

#include <string>
#include <vector>

#include "collector/import/definitions.h"
#include "collector/import/profiler_events.h"

namespace stallwatch {

// Returns a serialised pb::Chunk for each step, and a last one for the time after them. The records have no
// process. `with_detail` adds every kernel and every range, which only an export needs.
std::vector<std::string> RecordsByStep(const ProfilerEvents& events, Definitions& definitions,
                                       bool with_detail);

}  // namespace stallwatch
