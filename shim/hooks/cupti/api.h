// Finds CUPTI's functions in the copy that the job has loaded. The shim loads none itself, since another copy
// might not match the job's CUDA.
#pragma once

#include <cupti.h>

namespace stallwatch::shim {

#define STALLWATCH_CUPTI_FUNCTIONS(X)  \
  X(cuptiSubscribe)                    \
  X(cuptiUnsubscribe)                  \
  X(cuptiEnableCallback)               \
  X(cuptiGetVersion)                   \
  X(cuptiActivityGetNumDroppedRecords) \
  X(cuptiGetTimestamp)                 \
  X(cuptiActivityRegisterCallbacks)    \
  X(cuptiActivityEnable)               \
  X(cuptiActivityDisable)              \
  X(cuptiActivityFlushAll)             \
  X(cuptiActivityGetNextRecord)

struct CuptiApi {
#define STALLWATCH_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  STALLWATCH_CUPTI_FUNCTIONS(STALLWATCH_DECLARE)
#undef STALLWATCH_DECLARE
  int cuda_major = 0;
};

extern constinit CuptiApi cupti;

// Fills `cupti`, but only from a version whose other clients the shim can see coming.
bool LoadCuptiApi();

// Returns whether NVIDIA has fixed the deadlock in `cuptiActivityDisable` and the crash in
// `cuptiActivityFlushAll`, which it did in CUPTI 13.0 Update 1. Call this only once CUPTI has started, since
// one version crashes otherwise.
bool CanSwitchOffSafely();

}  // namespace stallwatch::shim
