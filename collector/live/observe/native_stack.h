// Unwinds the C and C++ stack of a blocked thread in another process, to show what a stuck job waits in.
//
// The job is never stopped. For a thread that is blocked, /proc gives the stack pointer and the instruction
// pointer, and libunwind goes on from those two through the process's memory. The stack ends early at a frame
// that needs any other register. The thread may also wake meanwhile, so the caller must check that it has not
// moved.
#pragma once

#include <string>
#include <vector>

#include "collector/live/observe/process_memory.h"

namespace stallwatch {

// Returns the frames, innermost first, down to the interpreter's loop. The result is empty for a thread that
// runs, where the kernel refuses its registers, and if unwinding takes more than two seconds.
std::vector<std::string> NativeStack(int pid, int tid, const ProcessMemory& memory);

}  // namespace stallwatch
