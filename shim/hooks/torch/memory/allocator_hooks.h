// Sees every block of PyTorch's allocators come and go, by wrapping the functions through which they tell
// PyTorch's profiler. They call those with no profiler on, and each call is passed on.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// Returns whether the host's allocator calls the wrappers. It does not in a build that binds its own calls
// directly.
bool SeesHostBlocks();
// Returns whether that GPU's allocator has called them. Only PyTorch's own caching allocator does.
bool HasSeenGpuBlocks(uint32_t device);

// Returns how many small blocks are alive in all pools. It also takes up the collector's request to list
// them.
uint64_t CountSmallBlocks();

}  // namespace stallwatch::shim
