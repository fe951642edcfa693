// Says who held the memory when it ran out, and gives the fix that fits that holder.
//
// The request that fails is only the one that came last. So the finding is moved to the line that allocated
// the most, and the fix is chosen by the kind of holder. A line that allocated a block need not be the one
// that keeps it alive, which is why the text says "allocated at".
#pragma once

#include "collector/diagnose/finding.h"
#include "collector/ledger/memory_use.h"

namespace stallwatch {

// These return whether the rank has ended for lack of that memory.
bool HasRunOutOnHost(const Rank& rank);
bool HasRunOutOnGpu(const Rank& rank);

// Adds notes to a finding about a job that ended with its memory as in `use`, and replaces its line and its
// help. Returns false, and changes nothing, if no tensor had been listed.
bool ExplainLackOfMemory(Finding& finding, const RankView& view, const MemoryUse& use);

// Returns the host's memory as the job's end found it. That is at the failed request if the job's exception
// comes from PyTorch's allocator, since an earlier one may have been caught.
std::optional<MemoryUse> HostMemoryAtEnd(const RankView& view);
// Does the same for the GPU that ran out.
std::optional<MemoryUse> GpuMemoryAtEnd(const RankView& view);

}  // namespace stallwatch
