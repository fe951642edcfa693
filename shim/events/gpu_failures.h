// Records the failures of CUDA's and NCCL's calls that the job makes.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

enum class Library { kCuda, kNccl };

struct FailedWork {
  uint32_t kernel = 0;  // The kernel that could not be launched or configured.
  uint64_t bytes = 0;   // The size that could not be allocated.
};

// Records a failure once for each call, code and kernel, since a sticky error is returned for ever after.
void RecordFailure(Library library, const char* call, int code, const FailedWork& work = {});

// Records what cudaGetLastError has returned, unless it repeats this thread's last failure. Calls that have
// no wrapper show their failures only here.
void RecordLastError(const char* call, int code);

}  // namespace stallwatch::shim
