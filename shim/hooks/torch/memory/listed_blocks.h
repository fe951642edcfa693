// Gives each block that is worth listing to its holder: the line and the module that allocated it, and what
// the job was doing then.
//
// Most of these functions run under the lock of a GPU's allocator. They take no GIL, call nothing in PyTorch,
// and wait only for MemoryLock.
#pragma once

#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

// Smaller blocks are only counted, unless there are very many. They are most of the blocks where the cost of
// watching matters, and little of the memory where memory does.
inline constexpr int64_t kMinListedBytes = 16 << 10;

// Returns false if the block is not listed after all.
bool ListBlock(uint8_t pool, uint64_t address, uint64_t bytes);
// Returns false if the block was not listed.
bool UnlistBlock(uint64_t address);

// A block that is not listed has taken the pool past its peak.
void NoteUnlistedPeak(uint8_t pool);
// More is unlisted than the pool's rest allows.
void EndRest(uint8_t pool);
void NoteFailedRequest(uint8_t pool, uint64_t bytes);

// Says that a module has a weight in the block at that address, if that is listed.
void MarkAsWeight(uint64_t address, bool is_trained);

// The stepping thread calls this after each boundary, once any block has needed that.
void NoteBoundaryForBlocks(wire::Event event, uint32_t flags);

}  // namespace stallwatch::shim
