// libcudart: what nvcc's generated code calls, and the launches.
#include "core/launch.h"

#include <algorithm>

#include "cudart/call.h"

namespace fake_gpu {
namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// The configurations form a stack, since evaluating the arguments of one <<<>>> launch can make another.
thread_local std::array<Configuration, 8> configurations;
thread_local size_t configuration_count = 0;

cudaError_t LaunchAs(CUpti_CallbackDomain domain, uint32_t id, const char* name, const void* function,
                     const Configuration& shape, void** arguments) {
  const Kernel* kernel = InForkedChild() ? nullptr : FindKernel(function);
  const cudaLaunchKernel_v7000_params parameters{function,  shape.grid,         shape.block,
                                                 arguments, shape.shared_bytes, shape.stream};
  const bool extended = id == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060;
  const char* symbol = kernel ? kernel->Describe().symbol.c_str() : nullptr;
  return InContext(ApiCall(domain, id, name, extended ? nullptr : &parameters, symbol), [&] {
    return LaunchKernel({.kernel = kernel,
                         .stream = shape.stream,
                         .grid = shape.grid,
                         .block = shape.block,
                         .shared_bytes = shape.shared_bytes,
                         .arguments = arguments,
                         .extended = extended});
  });
}

cudaError_t LaunchPlain(const void* function, const Configuration& shape, void** arguments) {
  return LaunchAs(FAKE_GPU_RUNTIME_ID(cudaLaunchKernel, 7000), function, shape, arguments);
}

cudaError_t LaunchExtended(const cudaLaunchConfig_t& config, cudaStream_t stream, const void* function,
                           void** arguments) {
  return LaunchAs(FAKE_GPU_RUNTIME_ID(cudaLaunchKernelExC, 11060), function,
                  {config.gridDim, config.blockDim, config.dynamicSmemBytes, stream}, arguments);
}

cudaError_t GetAttributes(cudaFuncAttributes* attributes, const void* function) {
  const Kernel* kernel = FindKernel(function);
  if (!kernel) return cudaErrorInvalidDeviceFunction;
  if (!kernel->Describe().has_image[CurrentDevice()]) return NoImageError();
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->maxDynamicSharedSizeBytes = 48 << 10;
  attributes->ptxVersion = attributes->binaryVersion = SettingsOf(CurrentDevice()).capability;
  return cudaSuccess;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* fat_binary) { return new void*(fat_binary); }

void __cudaRegisterFunction(void** module, const char* stub, char*, const char* symbol, int, uint3*, uint3*,
                            dim3*, dim3*, int*) {
  RegisterKernel(stub, symbol, *module);
}

// The disassembly of libcudart 13.0.96 shows that this gives the stub as the handle, and then loads the
// kernel's code and returns any error.
cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* stub) {
  if (InForkedChild()) return cudaErrorInitializationError;
  *handle = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  const Kernel* kernel = FindKernel(stub);
  if (!kernel) return cudaErrorInvalidDeviceFunction;
  if (std::ranges::count(kernel->Describe().has_image, true) == 0) return NoImageError();
  *handle = reinterpret_cast<cudaKernel_t>(const_cast<Kernel*>(kernel));
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* handle, const void* stub) {
  return Remember(__cudaGetKernel(handle, stub));
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  if (configuration_count == configurations.size()) return cudaErrorInvalidConfiguration;
  configurations[configuration_count++] = {grid, block, shared_bytes, stream};
  return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
  if (configuration_count == 0) return Remember(cudaErrorMissingConfiguration);
  const Configuration& top = configurations[--configuration_count];
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t stream) {
  return LaunchPlain(function, {grid, block, shared, stream}, arguments);
}

cudaError_t cudaLaunchKernel_ptsz(const void* function, dim3 grid, dim3 block, void** arguments,
                                  size_t shared, cudaStream_t stream) {
  return LaunchPlain(function, {grid, block, shared, PerThread(stream)}, arguments);
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream) {
  return LaunchPlain(kernel, {grid, block, shared, stream}, arguments);
}

cudaError_t __cudaLaunchKernel_ptsz(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                                    size_t shared, cudaStream_t stream) {
  return LaunchPlain(kernel, {grid, block, shared, PerThread(stream)}, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  return LaunchExtended(*config, config->stream, function, arguments);
}

cudaError_t cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t* config, const void* function,
                                     void** arguments) {
  return LaunchExtended(*config, PerThread(config->stream), function, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                        size_t shared, cudaStream_t stream) {
  return LaunchAs(FAKE_GPU_RUNTIME_ID(cudaLaunchCooperativeKernel, 9000), function,
                  {grid, block, shared, stream}, arguments);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return CALL(cudaLaunchHostFunc, 10000, LaunchHostFunction(stream, [=] { function(data); }));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
  return CALL(cudaStreamAddCallback, 5000,
              LaunchHostFunction(stream, [=] { function(stream, cudaSuccess, data); }));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return CALL(cudaFuncGetAttributes, 3020, GetAttributes(attributes, function));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int threads,
                                                                   size_t, unsigned) {
  return Answer(blocks, 2048 / std::max(threads, 64));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                          size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared, 0);
}

}  // extern "C"
}  // namespace fake_gpu
