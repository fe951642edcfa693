// Counts launches by kernel and mark, and keeps the last ones where the collector can see them.
#pragma once

#include <cuda_runtime_api.h>

namespace stallwatch::shim {

// Whether a wait for `stream` is a wait for the last launch, and so most likely for all before it.
bool HoldsLastLaunch(cudaStream_t stream);

}  // namespace stallwatch::shim
