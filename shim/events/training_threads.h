// Chooses the stepping thread among the threads that train, and keeps the steps of the others from being
// lost.
//
// One thread's time is split into phases. A thread that begins a backward pass takes that role over if the
// stepping thread is between steps or has stopped training, so threads that take turns are all timed. Threads
// that train at once would cut each other's steps to pieces. Among those, the role stays where it is, and the
// others write their backward passes and updates to a shared ring, from which the collector counts their
// steps.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

bool SteppingThreadIsInBackwardOrUpdate();

// Makes the calling thread the stepping one, if that loses nothing. It is called at the start of a backward
// pass, and needs the GIL.
void ConsiderTakingOver();

// Tells the collector if the stepping thread is a new one. That thread calls this before it writes each
// boundary.
void AnnounceSteppingThread();
// Lets other threads see where in its step the stepping thread is. That thread calls this after each
// boundary.
void NoteSteppingBoundary(wire::Event event, uint32_t flags, uint64_t time_ns);

// Whether this thread has begun a backward pass, and was refused the role.
bool TrainsUntimed();
// Writes a boundary of any thread but the stepping one.
void WriteUntimedBoundary(BoundaryRecord boundary);

}  // namespace stallwatch::shim
