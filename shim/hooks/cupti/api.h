// Finds CUPTI's functions in the copy that the job has loaded. The shim loads none itself, since another copy
// might not match the job's CUDA.
#pragma once

#include <cupti.h>

namespace stallwatch::shim {

#define STALLWATCH_CUPTI_FUNCTIONS(X) \
  X(cuptiSubscribe)                   \
  X(cuptiUnsubscribe)                 \
  X(cuptiEnableCallback)              \
  X(cuptiGetTimestamp)                \
  X(cuptiActivityRegisterCallbacks)   \
  X(cuptiActivityEnable)              \
  X(cuptiActivityDisable)             \
  X(cuptiActivityFlushAll)            \
  X(cuptiActivityGetNextRecord)

struct CuptiApi {
#define STALLWATCH_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  STALLWATCH_CUPTI_FUNCTIONS(STALLWATCH_DECLARE)
#undef STALLWATCH_DECLARE
};

extern constinit CuptiApi cupti;

// Fills `cupti`, but only from a version whose other clients the shim can see coming.
bool LoadCuptiApi();

}  // namespace stallwatch::shim
