// Lends CUPTI its buffers, and turns those that come back into GpuWork records.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Returns a CUptiResult.
int RegisterBuffers();

// Asks CUPTI for its buffers. Unless `forced`, it keeps each one that holds unfinished work.
void FlushActivity(bool forced);

bool HasLentBuffers();

struct Delivery {
  uint64_t until_ns = 0;   // all work launched before this has been written
  bool lost_work = false;  // so nothing launched later can be trusted
};

// Writes what has come back, and waits for room in the ring: only for the shim's own thread.
Delivery DeliverActivity(const Recording& recording);

}  // namespace stallwatch::shim
