// libcuda: memory, including the calls behind PyTorch's expandable segments, which bypass cudaMalloc.
#include "core/memory.h"

#include "driver/call.h"

namespace fake_gpu {
namespace {

// A reserved range is usable from the start, so a physical allocation is only a charge.
struct Physical {
  int device;
  size_t size;
};

void* ToAddress(CUdeviceptr pointer) { return reinterpret_cast<void*>(pointer); }

cudaError_t Create(CUmemGenericAllocationHandle* handle, size_t size, int device) {
  FAKE_GPU_TRY(ChargeMemory(device, size));
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new Physical{device, size});
  return cudaSuccess;
}

cudaError_t Release(CUmemGenericAllocationHandle handle) {
  const std::unique_ptr<Physical> physical(reinterpret_cast<Physical*>(handle));
  RefundMemory(physical->device, physical->size);
  return cudaSuccess;
}

}  // namespace

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  return CALL(cuMemAlloc_v2, Allocate(reinterpret_cast<void**>(pointer), size, cudaMemoryTypeDevice));
}

CUresult cuMemFree(CUdeviceptr pointer) { return CALL(cuMemFree_v2, Free(ToAddress(pointer))); }

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return Answer(granularity, 2 * kMebibyte);
}

CUresult cuMemAddressReserve(CUdeviceptr* pointer, size_t size, size_t, CUdeviceptr, unsigned long long) {
  *pointer = reinterpret_cast<CUdeviceptr>(MapRegion(size, cudaMemoryTypeDevice));
  return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t) {
  const std::optional<Region> region = FindRegion(ToAddress(pointer));
  if (!region) return CUDA_ERROR_INVALID_VALUE;
  UnmapRegion(*region);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long) {
  return CALL(cuMemCreate, Create(handle, size, properties->location.id));
}

// Mapping and unmapping take the place of cudaMalloc and cudaFree, and cost as much.
CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  SpinFor(GetSettings().malloc_cost);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr, size_t) {
  SpinFor(GetSettings().malloc_cost);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return CALL(cuMemRelease, Release(handle)); }

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  const std::optional<Region> region = FindRegion(ToAddress(pointer));
  if (!region) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return Answer(static_cast<CUdeviceptr*>(value), pointer);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Answer(static_cast<int*>(value), region->device);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // extern "C"
}  // namespace fake_gpu
