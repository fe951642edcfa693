// Learns which kernel an address in a launch call means. Libraries register their kernels as they load,
// before there is any session, so the names wait in a table until a kernel is first launched.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Writes the KernelName of `function`, a host stub or a kernel handle. It has no name if nobody registered
// it. Searches all kernels, so the caller should remember `id`.
void DefineKernel(const Recording& recording, uint32_t id, const void* function);

// Writes a KernelName for the launches of a library's function.
void DefineLibraryCall(const Recording& recording, uint32_t id, const char* name, const void* function);

// From CUDA 13 on, a launch passes a handle and not the stub.
void RegisterHandle(const void* handle, const void* stub);

}  // namespace stallwatch::shim
