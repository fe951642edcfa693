// Compares who holds the memory at the peaks of two runs.
#pragma once

#include "collector/render/document.h"
#include "collector/render/json.h"
#include "collector/render/run_data.h"

namespace stallwatch {

// A run is compared by its fullest GPU, or else by the host. These are empty or null unless both runs have
// measured that. The section is also empty if little has changed.
Section MemoryChangesSection(const RunData& before, const RunData& after);
Json MemoryChangesJson(const RunData& before, const RunData& after);

}  // namespace stallwatch
