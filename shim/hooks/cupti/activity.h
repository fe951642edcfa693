// Lends CUPTI its buffers, and turns those that come back into GpuWork records.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Gives CUPTI the callbacks by which it borrows and returns buffers. Returns a CUptiResult.
int RegisterBuffers();

// Asks CUPTI for its buffers. Unless `forced`, CUPTI keeps each buffer that holds unfinished work.
void FlushActivity(bool forced);

bool HasLentBuffers();

// Writes the work in the buffers that have come back, and says which launches have lost theirs. Returns the
// time before which every launch is now accounted for. Only the shim's own thread may call this, because it
// waits for room in the ring.
uint64_t DeliverActivity(const Recording& recording);

}  // namespace stallwatch::shim
