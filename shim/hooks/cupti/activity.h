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

struct Delivery {
  uint64_t until_ns = 0;   // All work launched before this time has been written.
  bool lost_work = false;  // If so, nothing launched later can be trusted.
};

// Writes the work in the buffers that have come back. Only the shim's own thread may call this, because it
// waits for room in the ring.
Delivery DeliverActivity(const Recording& recording);

}  // namespace stallwatch::shim
