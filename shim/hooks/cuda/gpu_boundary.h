// Connects the stepping thread's boundaries with the threads that call CUDA.
//
// A backward pass launches from a thread of PyTorch's, which passes no boundary itself. Each boundary
// therefore publishes where the stepping thread is, and in return learns what the GPU is doing. What a
// position means is for the collector to say, since that can depend on boundaries that are still to come.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Only the stepping thread writes this. A reader that is a moment behind misplaces one call and harms
// nothing, so all accesses are relaxed.
struct SteppingPosition {
  std::atomic<uint32_t> mark;        // This is the column of a LaunchTable in which launches are counted.
  std::atomic<uint32_t> boundaries;  // This counts the boundaries passed, and wraps.
  std::atomic<bool> in_backward;
};

inline constinit SteppingPosition stepping_position{};

// The stepping thread calls this before it writes a boundary. Returns the flags to add to that boundary.
uint32_t NoteGpuBoundary(const Recording& recording, wire::Event event, uint32_t flags);

// A boundary reports only the stepping thread's waits. During backward that thread waits for the one that
// calls CUDA, so the caller's wait is added to the next boundary. At other times this does nothing.
void LendWaitToSteppingThread(wire::WaitKind kind, uint64_t duration_ns);

}  // namespace stallwatch::shim
