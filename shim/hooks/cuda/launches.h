// Counts launches by kernel and mark, and keeps the last ones where the collector can see them.
//
// A job launches up to a few hundred thousand kernels a second, so a launch writes no record, reads no clock
// and takes no lock. It finds its kernel's row in a table of its thread, and adds one to a count in shared
// memory. Only a thread's first launch of a kernel writes a record, which gives the kernel's name.
#pragma once

#include <cuda_runtime_api.h>

namespace stallwatch::shim {

// Whether a wait for `stream` is a wait for the last launch, and so most likely for all before it.
bool HoldsLastLaunch(cudaStream_t stream);

}  // namespace stallwatch::shim
