// Words a rank's memory for the summary and the top of a report.
#pragma once

#include <string>

#include "collector/ledger/memory_use.h"
#include "collector/render/ledger_text.h"

namespace stallwatch {

// "cuda:0" or "cpu"
std::string DeviceName(MemoryDevice device);
// "31 GiB of 40 GiB"
std::string UseOfLimit(const MemoryUse& use);

// "memory": "31 GiB of 40 GiB in tensors at the peak: activations 24 GiB, optimizer state 4.0 GiB, ..."
LedgerLine MemoryLine(const RankView& view);

// Returns the rank whose peak came nearest to its limit. `ranks` must not be empty.
const Rank& FullestRank(const Timeline& timeline, const std::vector<const Rank*>& ranks);

}  // namespace stallwatch
