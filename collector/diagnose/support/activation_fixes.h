// The fixes for memory that forward passes have filled: no graph, fused attention, a smaller batch, or
// checkpointing.
#pragma once

#include <string>
#include <utility>

#include "collector/ledger/memory_use.h"

namespace stallwatch {

struct MemoryFix {
  const pb::Frame* line = nullptr;  // If this is null, the finding keeps the line at which memory ran out.
  std::string help;
};

// Returns whether a request failed though the GPU had room for it.
bool WasRefusedByOwnLimit(const pb::Memory::Failure& failure);

// Returns how many bytes are in graphs that no backward pass will use, and the fix for those.
std::pair<uint64_t, MemoryFix> FixOfNeedlessGraph(const RankView& view, const MemoryUse& use);

// `use` must have a table.
MemoryFix FixOfActivations(const RankView& view, const MemoryUse& use);

}  // namespace stallwatch
