// Follows CUDA graphs from capture to replay. What is captured does not run, and a replay is one launch.
#pragma once

#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

void NoteCapturedBoundary(wire::Event event, uint32_t flags);

struct alignas(8) Graph {  // It fits into one atomic word.
  uint32_t number = 0;     // Graphs count from 1 in the order of capture. Any other graph has 0.
  bool holds_step = false;
};

Graph FindGraph(const void* handle);

}  // namespace stallwatch::shim
