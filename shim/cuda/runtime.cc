// Wrappers for the CUDA runtime.
//
// Each is exported once for each major version, as a non-default version of its symbol. A library built for
// one runtime then reaches that runtime, also beside another, and dlsym finds no CUDA where there is none.
#include <cuda_runtime_api.h>

#include <type_traits>

#include "shim/core/real_symbol.h"
#include "shim/cuda/call.h"

namespace stallwatch::shim {
namespace {

constexpr CallEffect kOnlyErrors{};
constexpr CallEffect kLaunch{.counter = wire::kLaunches};
constexpr CallEffect kAllocation{.counter = wire::kAllocations, .wait = wire::WaitKind::kGpu};
constexpr CallEffect kFree{.counter = wire::kFrees, .wait = wire::WaitKind::kGpu};
constexpr CallEffect kSync{.counter = wire::kSyncs, .wait = wire::WaitKind::kGpu};

// An asynchronous copy blocks too, when its host memory is pageable.
constexpr CallEffect Copy(size_t bytes) { return {wire::kCopies, bytes, wire::WaitKind::kGpu}; }

CallEffect SelectDevice(int device) {
  if (shared_process != nullptr && IsSteppingThread()) shared_process->gpu.store(device, std::memory_order_relaxed);
  return kOnlyErrors;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists.
#define STALLWATCH_FOR_MAJOR(major, version, effect, name, parameters, arguments)                \
  extern "C" STALLWATCH_EXPORT cudaError_t stallwatch_cuda##major##_##name parameters {          \
    static constinit RealFunction<cudaError_t parameters> real(#name, version);                  \
    auto* const function = real.Get();                                                           \
    if (function == nullptr) return cudaErrorSharedObjectSymbolNotFound;                         \
    return WatchCall(Library::kCuda, #name, effect, [&] { return function arguments; });         \
  }                                                                                              \
  asm(".symver stallwatch_cuda" #major "_" #name ", " #name "@" version);

// For entry points that the public header does not declare.
#define STALLWATCH_UNDECLARED(...)                            \
  STALLWATCH_FOR_MAJOR(11, "libcudart.so.11.0", __VA_ARGS__) \
  STALLWATCH_FOR_MAJOR(12, "libcudart.so.12", __VA_ARGS__)   \
  STALLWATCH_FOR_MAJOR(13, "libcudart.so.13", __VA_ARGS__)

#define STALLWATCH_CUDA(effect, name, parameters, arguments)               \
  static_assert(std::is_same_v<decltype(name), cudaError_t parameters>); \
  STALLWATCH_UNDECLARED(effect, name, parameters, arguments)

// Code built for per-thread default streams imports a second name.
#define STALLWATCH_STREAMED(suffix, effect, name, parameters, arguments) \
  STALLWATCH_CUDA(effect, name, parameters, arguments)                   \
  STALLWATCH_UNDECLARED(effect, name##suffix, parameters, arguments)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
STALLWATCH_STREAMED(_ptsz, kLaunch, cudaLaunchKernel,
    (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), (f, g, b, a, m, s))
STALLWATCH_STREAMED(_ptsz, kLaunch, cudaLaunchCooperativeKernel,
    (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), (f, g, b, a, m, s))
STALLWATCH_STREAMED(_ptsz, kLaunch, cudaLaunchKernelExC,
    (const cudaLaunchConfig_t* c, const void* f, void** a), (c, f, a))
STALLWATCH_STREAMED(_ptsz, kLaunch, cudaGraphLaunch, (cudaGraphExec_t g, cudaStream_t s), (g, s))
// What nvcc 13 turns <<<>>> into.
STALLWATCH_UNDECLARED(kLaunch, __cudaLaunchKernel,
    (void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), (k, g, b, a, m, s))
STALLWATCH_UNDECLARED(kLaunch, __cudaLaunchKernel_ptsz,
    (void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), (k, g, b, a, m, s))

STALLWATCH_CUDA(kAllocation, cudaMalloc, (void** p, size_t n), (p, n))
STALLWATCH_CUDA(kAllocation, cudaMallocManaged, (void** p, size_t n, unsigned f), (p, n, f))
STALLWATCH_CUDA(kFree, cudaFree, (void* p), (p))
// These draw on a pool, in stream order: they are as cheap as PyTorch's own cache.
STALLWATCH_STREAMED(_ptsz, kOnlyErrors, cudaMallocAsync, (void** p, size_t n, cudaStream_t s), (p, n, s))
STALLWATCH_STREAMED(_ptsz, kOnlyErrors, cudaFreeAsync, (void* p, cudaStream_t s), (p, s))

STALLWATCH_STREAMED(_ptds, Copy(n), cudaMemcpy, (void* d, const void* o, size_t n, cudaMemcpyKind k), (d, o, n, k))
STALLWATCH_STREAMED(_ptsz, Copy(n), cudaMemcpyAsync,
    (void* d, const void* o, size_t n, cudaMemcpyKind k, cudaStream_t s), (d, o, n, k, s))
STALLWATCH_STREAMED(_ptsz, Copy(w * h), cudaMemcpy2DAsync,
    (void* d, size_t p, const void* o, size_t q, size_t w, size_t h, cudaMemcpyKind k, cudaStream_t s),
    (d, p, o, q, w, h, k, s))
STALLWATCH_CUDA(Copy(n), cudaMemcpyPeerAsync,
    (void* d, int e, const void* o, int p, size_t n, cudaStream_t s), (d, e, o, p, n, s))

STALLWATCH_CUDA(kSync, cudaDeviceSynchronize, (), ())
STALLWATCH_CUDA(kSync, cudaEventSynchronize, (cudaEvent_t e), (e))
STALLWATCH_STREAMED(_ptsz, kSync, cudaStreamSynchronize, (cudaStream_t s), (s))

STALLWATCH_CUDA(kOnlyErrors, cudaGetDeviceCount, (int* n), (n))
STALLWATCH_CUDA(SelectDevice(d), cudaSetDevice, (int d), (d))
// clang-format on

}  // namespace stallwatch::shim
