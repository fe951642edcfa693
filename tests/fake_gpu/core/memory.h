// Allocates and copies memory, with the waits that CUDA makes for each.
//
// Device memory is host memory that costs nothing until it is written, so a job can fill a 40 GiB device on a
// small machine. For that reason large copies within a device, and large asynchronous ones, take their time
// but move no data (see kDataLimit).
#pragma once

#include <optional>

#include "core/work.h"

namespace fake_gpu {

struct Region {
  char* base;
  size_t size;
  int device;
  cudaMemoryType type;
};

std::optional<Region> FindRegion(const void* address);

// Counts `bytes` against a device, or fails as out of memory.
cudaError_t ChargeMemory(int device, size_t bytes, Nanos cost = GetSettings().malloc_cost);
void RefundMemory(int device, size_t bytes, Nanos cost = GetSettings().malloc_cost);

// These two deal only in addresses. They neither count memory against a device nor take time.
void* MapRegion(size_t size, cudaMemoryType type);
void UnmapRegion(const Region& region);

cudaError_t Allocate(void** address, size_t size, cudaMemoryType type);
// Waits for the device first, which is what makes cudaFree slow.
cudaError_t Free(void* address);

// These are cudaMallocAsync and cudaFreeAsync, whose pool makes both calls cheap and neither a wait.
cudaError_t AllocateInStream(void** address, size_t size);
cudaError_t FreeInStream(void* address, cudaStream_t stream);

cudaError_t PinHostMemory(void* address, size_t size);
cudaError_t UnpinHostMemory(void* address);

// Blocks where CUDA documents that it does, which includes "asynchronous" copies of pageable memory.
cudaError_t Copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool asynchronous);
cudaError_t SetMemory(void* address, int value, size_t bytes, cudaStream_t stream);

}  // namespace fake_gpu
