// Follows CUDA graphs from capture to replay. What is captured does not run, and a replay is one launch.
#pragma once

#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

void NoteCapturedBoundary(wire::Event event, uint32_t flags);

struct alignas(8) Graph {  // one atomic word
  uint32_t number = 0;     // from 1, in the order of capture; 0 if it was not made by capture
  bool holds_step = false;
};

Graph FindGraph(const void* handle);

}  // namespace stallwatch::shim
