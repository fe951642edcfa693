// Chooses the stepping thread among the threads that train, and keeps the steps of the others from being
// lost.
//
// One thread's time is split into phases. A thread that begins a backward pass takes that role over if the
// stepping thread is between steps or has stopped training, so threads that take turns are all timed. Threads
// that train at once would cut each other's steps to pieces. So there the role stays where it is, and the
// others write their backward passes and updates to a shared ring, from which the collector counts their
// steps.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

bool SteppingThreadIsInBackwardOrUpdate();

// At the start of a backward pass. Makes the calling thread the stepping one if that loses nothing. Needs the
// GIL.
void ConsiderTakingOver();

// For each of the stepping thread's boundaries, before it is written. Tells the collector of a new thread.
void AnnounceSteppingThread();
// And after it is written.
void NoteSteppingBoundary(wire::Event event, uint32_t flags, uint64_t time_ns);

// Whether this thread has begun a backward pass, and was refused the role.
bool TrainsUntimed();
// For a boundary of any other thread than the stepping one.
void WriteUntimedBoundary(BoundaryRecord boundary);

}  // namespace stallwatch::shim
