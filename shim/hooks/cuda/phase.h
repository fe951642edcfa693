// Tells the threads that call CUDA which phase the stepping thread is in, and boundaries what the GPU is
// doing.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// For the stepping thread, before it writes a boundary. Returns the flags to add to it.
uint32_t NoteGpuBoundary(const Recording& recording, wire::Event event, uint32_t flags);

// A boundary has only the stepping thread's waits. During backward, that thread waits for the one that calls
// CUDA, so this lends it the other's.
void LendWaitToSteppingThread(wire::WaitKind kind, uint64_t duration_ns);

}  // namespace stallwatch::shim
