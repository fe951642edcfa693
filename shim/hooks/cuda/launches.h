// Wrappers for the CUDA runtime's launches, and for its other calls that are about one kernel.
#pragma once

#include <cuda_runtime_api.h>

namespace stallwatch::shim {

// Whether a wait for `stream` is a wait for the last launch, and so most likely for all before it.
bool HoldsLastLaunch(cudaStream_t stream);

}  // namespace stallwatch::shim
