// Gives who holds a rank's memory as JSON.
#pragma once

#include "collector/render/json.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

// Returns null if no memory was measured.
Json MemoryJson(const RankView& view);

}  // namespace stallwatch
