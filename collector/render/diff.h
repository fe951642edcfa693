// Words what differs between two runs, for `stallwatch diff`.
#pragma once

#include <string>
#include <vector>

#include "collector/render/document.h"
#include "collector/render/run_changes.h"

namespace stallwatch {

// Returns text such as "B's steps are 1.52x faster than A's (35.0 ms to 23.1 ms)".
std::string DiffVerdict(const RunChanges& changes);

// The verdict comes first.
std::vector<Section> DiffSections(const RunData& before, const RunData& after, const RunChanges& changes);

std::string DiffJson(const RunData& before, const RunData& after, const RunChanges& changes);

}  // namespace stallwatch
