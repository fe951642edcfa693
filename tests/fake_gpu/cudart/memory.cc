// libcudart: allocations and copies.
#include "core/memory.h"

#include "cudart/call.h"

namespace fake_gpu {
namespace {

cudaError_t GetMemoryInfo(size_t* free, size_t* total) {
  *free = GetMachine().FreeMemory(MachineIndex(CurrentDevice()));
  return Answer(total, SettingsOf(CurrentDevice()).memory);
}

cudaError_t GetPointerAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::optional<Region> region = FindRegion(address);
  *attributes = {};
  attributes->type = region ? region->type : cudaMemoryTypeUnregistered;
  attributes->device = region ? region->device : cudaInvalidDeviceId;
  if (region) attributes->devicePointer = const_cast<void*>(address);
  if (attributes->type != cudaMemoryTypeDevice) attributes->hostPointer = const_cast<void*>(address);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** address, size_t size) {
  return CALL(cudaMalloc, 3020, Allocate(address, size, cudaMemoryTypeDevice));
}

cudaError_t cudaMallocManaged(void** address, size_t size, unsigned) {
  return CALL(cudaMallocManaged, 6000, Allocate(address, size, cudaMemoryTypeManaged));
}

cudaError_t cudaMallocHost(void** address, size_t size) {
  return CALL(cudaMallocHost, 3020, Allocate(address, size, cudaMemoryTypeHost));
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
  return CALL(cudaHostAlloc, 3020, Allocate(address, size, cudaMemoryTypeHost));
}

cudaError_t cudaFree(void* address) { return CALL(cudaFree, 3020, Free(address)); }
cudaError_t cudaFreeHost(void* address) { return CALL(cudaFreeHost, 3020, Free(address)); }

cudaError_t cudaMallocAsync(void** address, size_t size, cudaStream_t) {
  return CALL(cudaMallocAsync, 11020, AllocateInStream(address, size));
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return CALL(cudaFreeAsync, 11020, FreeInStream(address, stream));
}

cudaError_t cudaHostRegister(void* address, size_t size, unsigned) {
  return CALL(cudaHostRegister, 4000, PinHostMemory(address, size));
}

cudaError_t cudaHostUnregister(void* address) {
  return CALL(cudaHostUnregister, 4000, UnpinHostMemory(address));
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* address, unsigned) {
  return CALL(cudaHostGetDevicePointer, 3020, Answer(on_device, address));
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return CALL(cudaMemGetInfo, 3020, GetMemoryInfo(free, total));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return QUERY(cudaPointerGetAttributes, 4000, GetPointerAttributes(attributes, address));
}

// The addresses give the direction, as they do under unified addressing.
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return CALL(cudaMemcpy, 3020, Copy(to, from, bytes, nullptr, false));
}

cudaError_t cudaMemcpy_ptds(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return CALL(cudaMemcpy_ptds, 7000, Copy(to, from, bytes, cudaStreamPerThread, false));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return CALL(cudaMemcpyAsync, 3020, Copy(to, from, bytes, stream, true));
}

cudaError_t cudaMemcpyAsync_ptsz(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                 cudaStream_t stream) {
  return CALL(cudaMemcpyAsync_ptsz, 7000, Copy(to, from, bytes, PerThread(stream), true));
}

cudaError_t cudaMemcpyPeer(void* to, int, const void* from, int, size_t bytes) {
  return CALL(cudaMemcpyPeer, 4000, Copy(to, from, bytes, nullptr, false));
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
  return CALL(cudaMemcpyPeerAsync, 4000, Copy(to, from, bytes, stream, true));
}

cudaError_t cudaMemset(void* address, int value, size_t bytes) {
  return CALL(cudaMemset, 3020, SetMemory(address, value, bytes, nullptr));
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return CALL(cudaMemsetAsync, 3020, SetMemory(address, value, bytes, stream));
}

cudaError_t cudaMemsetAsync_ptsz(void* address, int value, size_t bytes, cudaStream_t stream) {
  return CALL(cudaMemsetAsync_ptsz, 7000, SetMemory(address, value, bytes, PerThread(stream)));
}

}  // extern "C"
}  // namespace fake_gpu
