// Takes apart a file into which the traces of several ranks have been merged.
//
// The host's events name their process, but a GPU's do not, and all ranks count their launches alike. Tools
// merge traces by joining their lists, though, so a GPU's work follows the events of its own process in the
// file.
#pragma once

#include <vector>

#include "collector/import/profiler_events.h"

namespace stallwatch {

// Returns the events of each process, in the order of the file, which also gives their ranks. A file of one
// process comes back as it is.
std::vector<ProfilerEvents> SplitMergedRanks(ProfilerEvents merged);

}  // namespace stallwatch
