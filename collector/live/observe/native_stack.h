#pragma once

#include <string>
#include <vector>

#include "collector/live/observe/process_memory.h"

namespace stallwatch {

// The C and C++ frames of a blocked thread, innermost first, down to the interpreter's loop. Empty for a
// thread that runs, since that would take stopping it, and where the kernel refuses its registers.
std::vector<std::string> NativeStack(int pid, int tid, const ProcessMemory& memory);

}  // namespace stallwatch
