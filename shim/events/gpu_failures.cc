#include "shim/events/gpu_failures.h"

#include <driver_types.h>

#include "shim/events/gpu_records.h"
#include "shim/events/gpu_state.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

STALLWATCH_THREAD_LOCAL int last_cuda_failure = 0;

// Whether the code is one that healthy jobs get too.
bool IsHarmless(int code) {
  return code == cudaErrorNotReady || code == cudaErrorCudartUnloading ||
         code == cudaErrorPeerAccessAlreadyEnabled;
}

bool IsNew(const char* call, int code, const FailedWork& work) {
  static constinit std::atomic<uint64_t> recorded[256] = {};
  // PyTorch recovers from most failed allocations, so the one that ends the job may follow many.
  const uint64_t occasion = work.bytes != 0 ? work.bytes + NowNs() / kSecond : work.kernel;
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  uint64_t key = 0;
  for (const uint64_t word : {uint64_t{reinterpret_cast<uintptr_t>(call)}, uint64_t(code), occasion}) {
    key = (key ^ word) * kOddMultiplier;
  }
  return recorded[key >> 56].exchange(key, std::memory_order_relaxed) != key;
}

}  // namespace

void RecordFailure(Library library, const char* call, int code, const FailedWork& work) {
  const bool is_nccl = library == Library::kNccl;
  if (!is_nccl) last_cuda_failure = code;
  if ((!is_nccl && IsHarmless(code)) || shared_process == nullptr || !IsNew(call, code, work)) return;
  const Recording recording;
  if (!recording) return;
  uint32_t room[LastLaunches::kKept];
  std::span<const uint32_t> last_kernels = shared_process->cuda.last_launches.ReadUnfinished(room);
  if (work.kernel != 0 && !last_kernels.empty() && last_kernels.back() == work.kernel) {
    last_kernels = last_kernels.first(last_kernels.size() - 1);
  }
  uint64_t stack = CaptureStack(recording);
  if (stack == 0 && this_thread.shared->runs_backward.load() != 0) stack = CaptureSteppingStack(recording);
  WriteCudaError(recording.Write(),
                 {call, code, stack, is_nccl, last_kernels, work.kernel, work.bytes, this_thread.gpu_device});
}

void RecordLastError(const char* call, int code) {
  if (code != last_cuda_failure) RecordFailure(Library::kCuda, call, code);
}

}  // namespace stallwatch::shim
