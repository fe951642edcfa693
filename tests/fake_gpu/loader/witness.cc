// The smallest preloaded wrapper, by which the stand-in's own tests see it as a watcher would.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>

namespace {

std::atomic<int> launches = 0;
std::atomic<int> handles_unlike_stubs = 0;

// This is more than glibc spares for a library that it loads after sizing static TLS.
[[gnu::tls_model("initial-exec"), gnu::used]] thread_local char ballast[16 << 10];

template <typename... Arguments>
cudaError_t CallNext(const char* name, Arguments... arguments) {
  ballast[0] = 1;
  return reinterpret_cast<cudaError_t (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

int WitnessLaunches() { return launches; }
int WitnessHandlesUnlikeStubs() { return handles_unlike_stubs; }
int WitnessFindsNext(const char* name) { return dlsym(RTLD_NEXT, name) != nullptr; }

cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* stub) {
  const cudaError_t result = CallNext(__func__, handle, stub);
  handles_unlike_stubs += *handle != stub;
  return result;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream) {
  ++launches;
  return CallNext(__func__, kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t stream) {
  ++launches;
  return CallNext(__func__, stub, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub, void** arguments) {
  ++launches;
  return CallNext(__func__, config, stub, arguments);
}

}  // extern "C"
