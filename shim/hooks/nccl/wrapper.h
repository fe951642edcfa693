// What every NCCL wrapper does around the real call.
#pragma once

#include <nccl.h>

#include "shim/core/routes.h"
#include "shim/events/gpu_failures.h"
#include "shim/events/wait.h"

namespace stallwatch::shim {

struct NcclThread {
  bool inside = false;  // NCCL calls its own exports: ncclBcast calls ncclBroadcast.
  int group_depth = 0;  // Between ncclGroupStart and ncclGroupEnd, calls are only collected.
  const void* called =
      nullptr;  // The real function of the outermost call, which identifies its copy of NCCL.
};

extern STALLWATCH_THREAD_LOCAL NcclThread nccl_thread;

// A non-blocking communicator returns ncclInProgress, which headers before 2.14 lack.
inline bool IsPending(ncclResult_t result) { return static_cast<int>(result) == 7; }
inline bool IsFailure(ncclResult_t result) { return result != ncclSuccess && !IsPending(result); }

template <typename Call>
ncclResult_t TimeNcclCall(const char* name, Call call) {
  nccl_thread.inside = true;
  const ncclResult_t result = TimeWait(wire::WaitKind::kNccl, -1, call);
  nccl_thread.inside = false;
  if (IsFailure(result)) RecordFailure(Library::kNccl, name, result);
  return result;
}

// Defines `name`. The expression that follows gives its result, and makes the real call as `call()`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists.
#define STALLWATCH_NCCL(name, parameters, arguments, ...)                                      \
  extern "C" STALLWATCH_EXPORT ncclResult_t name parameters {                                  \
    static constinit RoutedFunction<ncclResult_t parameters> real;                             \
    auto* const function = real.Get(#name);                                                    \
    if (function == nullptr) return ncclSystemError;                                           \
    if (nccl_thread.inside || !ClaimSlot()) return function arguments;                         \
    nccl_thread.called = reinterpret_cast<const void*>(function);                              \
    const auto call = [&] { return TimeNcclCall(#name, [&] { return function arguments; }); }; \
    return __VA_ARGS__;                                                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace stallwatch::shim
