// Records the failures of CUDA's and NCCL's calls. The shim makes no such call of its own.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

enum class Library { kCuda, kNccl };

struct FailedWork {
  uint32_t kernel = 0;  // that could not be launched or configured
  uint64_t bytes = 0;   // that could not be allocated
};

// Once for each call, code and kernel, since a sticky error is returned for ever after.
void RecordFailure(Library library, const char* call, int code, const FailedWork& work = {});

// For what cudaGetLastError returns: mostly an echo, but also the failures of calls that have no wrapper.
void RecordLastError(const char* call, int code);

}  // namespace stallwatch::shim
