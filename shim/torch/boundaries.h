// Writes the calling thread's boundaries. What they mean for phases and steps is the collector's business.
#pragma once

#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

// `scope` is one of the kIn flags. Only the outermost of nested scopes makes a record.
void EnterScope(wire::Flag scope, wire::Event event, uint32_t flags = 0);
void LeaveScope(wire::Flag scope, wire::Event event, uint32_t flags = 0, uint64_t optimizer = 0);
void MarkBoundary(wire::Event event, uint32_t flags = 0, uint64_t optimizer = 0);
bool IsInScope(wire::Flag scope);
// Of this thread. It saves a reading of the clock.
uint64_t LastBoundaryNs();

// Runs for every module call, on any thread, and so does next to nothing after the first of a forward pass.
void NoteModuleCall();

// A forked child starts with no scopes open and with counters at zero.
void ResetBoundariesAfterFork();

}  // namespace stallwatch::shim
