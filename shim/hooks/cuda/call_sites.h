// Says which Python lines synchronise, copy and allocate.
//
// A stack costs about a microsecond, so calls that closely follow one that got a stack are only counted. They
// are held, and written under that stack with the thread's next record of their kind, or its next boundary.
//
// The collector gives a record the phase in which it was written. Autograd's threads pass no boundary, but
// their next record is in a backward pass again, so their held calls keep their phase.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

void NoteCallSite(wire::GpuCallKind kind, uint64_t bytes);
void WriteHeldCalls(const Recording& recording);

}  // namespace stallwatch::shim
