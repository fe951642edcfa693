// The sections of a report that say who holds the memory.
#pragma once

#include <vector>

#include "collector/render/document.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

std::vector<Section> MemorySections(const RankView& view);

}  // namespace stallwatch
