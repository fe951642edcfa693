// Chooses the stepping thread in a process that has not trained, where no backward pass can show it.
//
// The role goes to a thread that calls a model, and stays there while that thread goes on. Other threads'
// calls are then only counted. Transforms, which a thread that prepares batches may call, are no models
// (see models.h).
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

inline bool HasTrained() {
  return !STALLWATCH_USUALLY(shared_process != nullptr) ||
         STALLWATCH_USUALLY(shared_process->training_tid.load(std::memory_order_relaxed) != 0);
}

// Both of these need the GIL, and are for a process that has not trained.

// The stepping thread calls this as it calls a model or compiled code.
void NoteClaimOfSteppingThread();

// Any other thread calls this for each module call. It returns whether that thread has become the stepping
// one. `calls` counts the module calls of stepping threads.
bool TakeOverForInference(uint64_t module, uint64_t calls);

}  // namespace stallwatch::shim
