#include "shim/hooks/cuda/launches.h"

#include "shim/events/boundaries.h"
#include "shim/hooks/cuda/gpu_marks.h"
#include "shim/hooks/cuda/graphs.h"
#include "shim/hooks/cuda/kernel_names.h"
#include "shim/hooks/cuda/launch_table.h"
#include "shim/hooks/cuda/mark_places.h"
#include "shim/hooks/cuda/wrapper.h"

namespace stallwatch::shim {
namespace {

constinit std::atomic<cudaStream_t> last_stream{nullptr};

STALLWATCH_COLD void RecordFailedKernel(const char* name, cudaError_t result, Launchable what) {
  if (ClaimSlot()) RecordFailure(Library::kCuda, name, result, {.kernel = KernelIdOf(what)});
}

// Wraps a call that is about a kernel, but runs none.
struct Configure {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = WhileLoading(call);
    if (result != cudaSuccess) RecordFailedKernel(name, result, Launchable::Kernel(function));
    return result;
  }

  const void* function;
};

struct GetKernel {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = Configure{stub}(name, call);
    if (result == cudaSuccess && handle != nullptr) RegisterHandle(*handle, stub);
    return result;
  }

  const cudaKernel_t* handle;
  const void* stub;
};

struct Launch {
  template <typename Call>
  [[gnu::always_inline]] cudaError_t operator()(const char* name, Call call) const {
    cudaError_t result = cudaSuccess;
    if (STALLWATCH_USUALLY(!IsCapturing())) last_stream.store(stream, std::memory_order_relaxed);
    CountLaunch(what, [&] {
      result = call();
      return result == cudaSuccess;
    });
    if (result != cudaSuccess) [[unlikely]] {
      RecordFailedKernel(name, result, what);
    }
    return result;
  }

  Launchable what;
  cudaStream_t stream;
};

struct Replay {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = Launch{Launchable::Graph(graph.number), stream}(name, call);
    if (result == cudaSuccess && graph.holds_step && !IsCapturing() && IsSteppingThread()) {
      MarkBoundary(wire::Event::kStepReplay);
    }
    return result;
  }

  Graph graph;
  cudaStream_t stream;
};

// A job with several GPUs needs marks before it launches anything, to compare their clocks.
void ChooseDevice(uint32_t device) {
  this_thread.gpu_device = device;
  if (NoteChosenDevice(device) && shared_process != nullptr) AllowGpuMarks();
}

}  // namespace

bool HoldsLastLaunch(cudaStream_t stream) { return stream == last_stream.load(std::memory_order_relaxed); }

// clang-format off
STALLWATCH_STREAMED(_ptsz, cudaLaunchKernel, (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s),
    (f, g, b, a, m, s), Launch{Launchable::Kernel(f), s})
STALLWATCH_STREAMED(_ptsz, cudaLaunchCooperativeKernel,
    (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), (f, g, b, a, m, s), Launch{Launchable::Kernel(f), s})
STALLWATCH_STREAMED(_ptsz, cudaLaunchKernelExC, (const cudaLaunchConfig_t* c, const void* f, void** a), (c, f, a),
    Launch{Launchable::Kernel(f), c != nullptr ? c->stream : nullptr})
// nvcc 13 turns <<<>>> into these two.
STALLWATCH_UNDECLARED(__cudaLaunchKernel, (void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s),
    (k, g, b, a, m, s), Launch{Launchable::Kernel(k), s})
STALLWATCH_UNDECLARED(__cudaLaunchKernel_ptsz, (void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s),
    (k, g, b, a, m, s), Launch{Launchable::Kernel(k), s})
STALLWATCH_STREAMED(_ptsz, cudaGraphLaunch, (cudaGraphExec_t g, cudaStream_t s), (g, s), Replay{FindGraph(g), s})

// In these calls, a kernel that needs much shared memory first shows that it has no code for the GPU.
STALLWATCH_CUDA(cudaFuncSetAttribute, (const void* f, cudaFuncAttribute a, int v), (f, a, v), Configure{f})
STALLWATCH_CUDA(cudaFuncGetAttributes, (cudaFuncAttributes* a, const void* f), (a, f), Configure{f})

// From CUDA 13 on, the runtime loads a kernel's code in these two, so they are the first to fail where there is none.
STALLWATCH_UNDECLARED(__cudaGetKernel, (cudaKernel_t* k, const void* f), (k, f), GetKernel{k, f})
STALLWATCH_UNDECLARED(cudaGetKernel, (cudaKernel_t* k, const void* f), (k, f), GetKernel{k, f})

STALLWATCH_CUDA(cudaSetDevice, (int d), (d), OnSuccess{[&] { ChooseDevice(d); }})
// clang-format on

}  // namespace stallwatch::shim
