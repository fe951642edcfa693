#include "shim/cuda/call.h"

#include "shim/python/own_stack.h"

namespace stallwatch::shim {

void RecordFailure(Library library, const char* call, int code) {
  static constinit std::atomic<uintptr_t> recorded[64] = {};
  const uintptr_t key = reinterpret_cast<uintptr_t>(call) * 1021 + code;
  if (recorded[key % std::size(recorded)].exchange(key, std::memory_order_relaxed) == key) return;
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStack(recording);
    recording.Write().CudaError(call, code, stack, library == Library::kNccl);
  }
}

}  // namespace stallwatch::shim
