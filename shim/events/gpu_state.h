// What the wrappers of CUDA's runtime have learned, for the hooks of CUPTI and NCCL, which must not ask CUDA.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// The number of streams that are being captured into a CUDA graph.
inline constinit std::atomic<uint32_t> open_captures{0};

// Whether any stream is being captured. Asking about one stream would be a CUDA call, and jobs launch nothing
// else while they capture.
inline bool IsCapturing() { return open_captures.load(std::memory_order_relaxed) != 0; }

// Whether any thread has launched work on a GPU. Most jobs without one are told apart by the first test,
// which touches no further page.
inline bool HasLaunched() {
  return follows_gpu.load(std::memory_order_relaxed) && shared_process != nullptr &&
         shared_process->cuda.last_launches.HasAny();
}

// The memory of each GPU by CUDA's index, or 0 until the job has asked for its properties.
inline constinit std::atomic<int64_t> gpu_total_bytes[64] = {};

// What `cudaMemGetInfo` last told the calling thread. PyTorch's allocator asks just before it gives up.
struct GpuRoom {
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};
inline STALLWATCH_THREAD_LOCAL GpuRoom last_gpu_room;

// Whether the CUDA driver loads Nsight, or another such tool, into this process. The tool then owns CUPTI.
bool IsUnderNsight();

}  // namespace stallwatch::shim
