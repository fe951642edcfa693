// The stand-in's own record of what ran when, as JSON lines in FAKE_GPU_LOG. Tests compare what stallwatch
// reports with this. Lines are buffered, so a process that is killed loses its last ones.
#pragma once

#include "core/work.h"

namespace fake_gpu {

void LogOperation(const Operation& operation, const Stream& stream);

// Logs a call that has held the host from `start` until this moment. `kind` is "sync", "malloc", "free",
// "event" or "cupti".
void LogCall(const char* kind, const char* name, int device, Nanos start, size_t bytes = 0);

void LogError(const char* name, int device, cudaError_t error);
void FlushLog();

}  // namespace fake_gpu
