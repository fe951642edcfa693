// Learns whether the tensor that backward starts from is finite, without an operator or a synchronisation.
// On the CPU it reads the memory. On a GPU it sees the value if the job reads it. These need the GIL.
#pragma once

#include <cstdint>

#include "shim/python/api.h"

namespace stallwatch::shim {

// Returns whether a loss on a GPU can be seen.
bool HookScalarReads();

// `root` is the first tensor of a backward pass that is about to run, or null.
void WatchLoss(PyObject* root, uint64_t now_ns);

}  // namespace stallwatch::shim
