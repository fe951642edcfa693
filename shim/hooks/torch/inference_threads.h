// Chooses the stepping thread in a process that has not trained, where no backward pass can show it.
//
// The role goes to a thread that calls a model. That may also be a thread that only prepares batches with
// transforms, which are modules too. So the thread that imported PyTorch can always take the role back, and
// each time it has to, the others must wait longer for their next turn.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// The stepping thread calls this at the start of each forward pass. Needs the GIL.
void NoteClaimOfSteppingThread();

// Any other thread calls this for a module call. It returns whether that thread may take the role over.
// `calls` counts the module calls of stepping threads. Needs the GIL.
bool MayTakeOverForInference(uint64_t calls);

// Makes the calling thread the stepping one. Needs the GIL.
bool TakeOverForInference();

}  // namespace stallwatch::shim
