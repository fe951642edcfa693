// libcudart: devices, versions and errors.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "core/descriptions.h"
#include "core/streams.h"
#include "cudart/call.h"

namespace fake_gpu {
namespace {

cudaError_t GetProperties(cudaDeviceProp* properties, int device) {
  using P = cudaDeviceProp;
  constexpr std::pair<int P::*, cudaDeviceAttr> kCounts[] = {
      {&P::major, cudaDevAttrComputeCapabilityMajor},
      {&P::minor, cudaDevAttrComputeCapabilityMinor},
      {&P::pciBusID, cudaDevAttrPciBusId},
      {&P::multiProcessorCount, cudaDevAttrMultiProcessorCount},
      {&P::warpSize, cudaDevAttrWarpSize},
      {&P::maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor},
      {&P::maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
      {&P::maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor},
      {&P::regsPerBlock, cudaDevAttrMaxRegistersPerBlock},
      {&P::regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor},
      {&P::l2CacheSize, cudaDevAttrL2CacheSize},
      {&P::memoryBusWidth, cudaDevAttrGlobalMemoryBusWidth},
      {&P::unifiedAddressing, cudaDevAttrUnifiedAddressing},
      {&P::concurrentKernels, cudaDevAttrConcurrentKernels},
      {&P::cooperativeLaunch, cudaDevAttrCooperativeLaunch},
      {&P::canMapHostMemory, cudaDevAttrCanMapHostMemory},
      {&P::streamPrioritiesSupported, cudaDevAttrStreamPrioritiesSupported},
  };
  constexpr std::pair<size_t P::*, cudaDeviceAttr> kSizes[] = {
      {&P::sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock},
      {&P::sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin},
      {&P::sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
      {&P::totalConstMem, cudaDevAttrTotalConstantMemory},
      {&P::textureAlignment, cudaDevAttrTextureAlignment},
  };

  FAKE_GPU_TRY(CheckDevice(device));
  *properties = {};
  for (const auto& [field, attribute] : kCounts) properties->*field = DeviceAttribute(device, attribute);
  for (const auto& [field, attribute] : kSizes) properties->*field = DeviceAttribute(device, attribute);
  for (int axis = 0; axis < 3; ++axis) {
    properties->maxThreadsDim[axis] =
        DeviceAttribute(device, static_cast<cudaDeviceAttr>(cudaDevAttrMaxBlockDimX + axis));
    properties->maxGridSize[axis] =
        DeviceAttribute(device, static_cast<cudaDeviceAttr>(cudaDevAttrMaxGridDimX + axis));
  }
  std::snprintf(properties->name, sizeof(properties->name), "%s", GetSettings().name.c_str());
  std::memcpy(&properties->uuid, Uuid(MachineIndex(device)).data(), sizeof(properties->uuid));
  properties->totalGlobalMem = SettingsOf(device).memory;
  return cudaSuccess;
}

cudaError_t GetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  FAKE_GPU_TRY(CheckDevice(device));
  return Answer(value, DeviceAttribute(device, attribute));
}

cudaError_t GetBusId(char* text, int size, int device) {
  FAKE_GPU_TRY(CheckDevice(device));
  std::snprintf(text, size, "0000:%02X:00.0", PciBus(MachineIndex(device)));
  return cudaSuccess;
}

cudaError_t GetEntryPoint(const char* symbol, void** function, int version,
                          cudaDriverEntryPointQueryResult* status) {
  static const auto get_address = reinterpret_cast<decltype(&cuGetProcAddress_v2)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuGetProcAddress_v2"));
  get_address(symbol, function, version, 0, nullptr);
  if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return ErrorName(error); }
const char* cudaGetErrorString(cudaError_t error) { return ErrorText(error); }

cudaError_t cudaDriverGetVersion(int* version) { return Answer(version, CUDA_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return Answer(version, CUDART_VERSION); }

cudaError_t cudaGetDeviceCount(int* count) {
  return QUERY(cudaGetDeviceCount, 3020, Answer(count, DeviceCount()));
}
cudaError_t cudaGetDevice(int* device) { return QUERY(cudaGetDevice, 3020, Answer(device, CurrentDevice())); }
cudaError_t cudaSetDevice(int device) { return QUERY(cudaSetDevice, 3020, SetDevice(device)); }
cudaError_t cudaDeviceSynchronize() { return CALL(cudaDeviceSynchronize, 3020, SynchronizeDevice()); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return Remember(GetProperties(properties, device));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return QUERY(cudaDeviceGetAttribute, 5000, GetAttribute(value, attribute, device));
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return QUERY(cudaDeviceGetPCIBusId, 4010, GetBusId(text, size, device));
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return QUERY(cudaDeviceCanAccessPeer, 4000, Answer(can, device != peer));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return CALL(cudaDeviceEnablePeerAccess, 4000, CheckDevice(peer));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return Remember(UseContext());
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long, cudaDriverEntryPointQueryResult* status) {
  return Remember(GetEntryPoint(symbol, function, version, status));
}

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult* status) {
  return Remember(GetEntryPoint(symbol, function, CUDART_VERSION, status));
}

}  // extern "C"
}  // namespace fake_gpu
