// What every CUDA and NCCL wrapper does around the real call. The shim makes no such call of its own.
#pragma once

#include <cstdint>

#include "shim/core/wait.h"

namespace stallwatch::shim {

enum class Library { kCuda, kNccl };

struct CallEffect {
  uint32_t counter = 0;  // counts the call, if it succeeds
  uint64_t copied_bytes = 0;
  wire::WaitKind wait = wire::WaitKind::kNone;  // if the call may block
};

// Each failure is recorded once for each call and code, since a sticky error is returned for ever after.
void RecordFailure(Library library, const char* call, int code);

template <typename Call>
[[gnu::always_inline]] inline auto WatchCall(Library library, const char* name, const CallEffect& effect, Call call) {
  if (!ClaimSlot()) return call();
  const auto result = effect.wait == wire::WaitKind::kNone ? call() : TimeWait(effect.wait, -1, call);
  constexpr int kCudaNotReady = 600;
  constexpr int kNcclInProgress = 7;
  if (result != 0 && result != (library == Library::kCuda ? kCudaNotReady : kNcclInProgress)) [[unlikely]] {
    RecordFailure(library, name, result);
    return result;
  }
  if (effect.counter != 0) Count(effect.counter, 1);
  if (effect.copied_bytes != 0) Count(wire::kBytesOnDevice, effect.copied_bytes);
  return result;
}

}  // namespace stallwatch::shim
