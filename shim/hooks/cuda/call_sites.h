// Says which Python lines synchronise, copy and allocate.
//
// A stack costs about a microsecond, so calls that closely follow one that got a stack are only counted. They
// are held, and written under that stack with the thread's next record of their kind, or its next boundary.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

void NoteCallSite(wire::GpuCallKind kind, uint64_t bytes);
void WriteHeldCalls(const Recording& recording);

}  // namespace stallwatch::shim
