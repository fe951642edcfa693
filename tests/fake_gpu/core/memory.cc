#include "core/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "core/api_call.h"
#include "core/capture.h"
#include "core/context.h"
#include "core/scheduler.h"
#include "core/streams.h"
#include "core/truth_log.h"

namespace fake_gpu {
namespace {

constexpr Nanos kMinCopyTime = kMicrosecond;
constexpr double kDeviceBytesPerNanosecond = 700;
// The driver copies this much pageable memory aside and returns at once.
constexpr size_t kStagedBytes = 64 << 10;

struct Regions {
  std::mutex mutex;
  std::map<const void*, Region, std::greater<>> by_base;
};

Regions& GetRegions() {
  static auto* const regions = new Regions;
  return *regions;
}

void Remember(void* base, size_t size, cudaMemoryType type) {
  const std::lock_guard lock(GetRegions().mutex);
  GetRegions().by_base[base] = {static_cast<char*>(base), size, CurrentDevice(), type};
}

bool Forget(void* base) {
  const std::lock_guard lock(GetRegions().mutex);
  return GetRegions().by_base.erase(base) > 0;
}

cudaError_t CheckNoCaptureForbids() {
  const auto lock = Scheduler::Get().Lock();
  return CheckUnsafeCall();
}

const char* CallName() { return ApiCall::Outermost() ? ApiCall::Outermost()->name : ""; }

Operation DescribeCopy(const void* to, const void* from, size_t bytes) {
  const std::optional<Region> target = FindRegion(to);
  const std::optional<Region> source = FindRegion(from);
  const bool to_device = target && target->type != cudaMemoryTypeHost;
  const bool from_device = source && source->type != cudaMemoryTypeHost;

  Operation copy;
  copy.kind = Operation::Kind::kCopy;
  copy.bytes = bytes;
  copy.pageable = !target || !source;
  double rate = GetSettings().pcie_bytes_per_ns / (copy.pageable ? 2 : 1);
  if (to_device && from_device) {
    const bool peer = target->device != source->device;
    copy.direction = peer ? Direction::kPeerToPeer : Direction::kDeviceToDevice;
    rate = peer ? GetSettings().link_bytes_per_ns : kDeviceBytesPerNanosecond;
  } else if (to_device) {
    copy.direction = Direction::kHostToDevice;
  } else {
    copy.direction = from_device ? Direction::kDeviceToHost : Direction::kHostToHost;
  }
  copy.duration = kMinCopyTime + bytes / rate;
  return copy;
}

cudaError_t RunCopy(Operation copy, void* to, const void* from, Stream& stream, bool asynchronous) {
  const size_t bytes = copy.bytes;
  if (copy.pageable && copy.direction == Direction::kHostToDevice && bytes <= kStagedBytes) {
    const auto* first = static_cast<const char*>(from);
    copy.effect = [to, staged = std::vector(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    };
    return Submit(stream, std::move(copy));
  }
  // `nonzero` and `unique` read back a count, and stale memory there would ask for gigabytes.
  static constexpr uint64_t kNone = 0;
  if (stream.ends_in_count && copy.direction == Direction::kDeviceToHost && bytes <= sizeof(kNone))
    from = &kNone;

  const bool on_device =
      copy.direction == Direction::kDeviceToDevice || copy.direction == Direction::kPeerToPeer;
  if (on_device || (asynchronous && !copy.pageable)) {
    if (bytes <= kDataLimit) copy.effect = [=] { std::memmove(to, from, bytes); };
    return Submit(stream, std::move(copy));
  }

  if (stream.capture) {
    // What is captured runs at each replay; only waiting for it now would be an error.
    copy.effect = [=] { std::memmove(to, from, bytes); };
    return Submit(stream, std::move(copy));
  }
  const auto span = std::make_shared<Span>();
  copy.span = span;
  FAKE_GPU_TRY(Submit(stream, std::move(copy)));
  FAKE_GPU_TRY(Scheduler::Get().Wait(span->start));
  std::memmove(to, from, bytes);
  return Scheduler::Get().Wait(span->end);
}

}  // namespace

std::optional<Region> FindRegion(const void* address) {
  Regions& regions = GetRegions();
  const std::lock_guard lock(regions.mutex);
  const auto found = regions.by_base.lower_bound(address);
  if (found == regions.by_base.end() || address >= found->second.base + found->second.size)
    return std::nullopt;
  return found->second;
}

cudaError_t ChargeMemory(int device, size_t bytes, Nanos cost) {
  const Nanos start = Now();
  SpinFor(cost);
  if (bytes > GetMachine().FreeMemory(MachineIndex(device))) {
    LogError(CallName(), device, cudaErrorMemoryAllocation);
    return cudaErrorMemoryAllocation;
  }
  ThisProcess().memory[MachineIndex(device)] += bytes;
  LogCall("malloc", CallName(), device, start, bytes);
  return cudaSuccess;
}

void RefundMemory(int device, size_t bytes, Nanos cost) {
  const Nanos start = Now();
  SpinFor(cost);
  ThisProcess().memory[MachineIndex(device)] -= bytes;
  LogCall("free", CallName(), device, start, bytes);
}

void* MapRegion(size_t size, cudaMemoryType type) {
  void* base =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  Remember(base, size, type);
  return base;
}

void UnmapRegion(const Region& region) {
  Forget(region.base);
  munmap(region.base, region.size);
}

cudaError_t Allocate(void** address, size_t size, cudaMemoryType type) {
  *address = nullptr;
  FAKE_GPU_TRY(CheckNoCaptureForbids());
  if (size == 0) return cudaSuccess;
  if (type != cudaMemoryTypeHost) FAKE_GPU_TRY(ChargeMemory(CurrentDevice(), size));
  *address = MapRegion(size, type);
  if (!*address && type != cudaMemoryTypeHost) RefundMemory(CurrentDevice(), size);
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t Free(void* address) {
  if (!address) return cudaSuccess;
  const std::optional<Region> region = FindRegion(address);
  if (!region || region->base != address) return cudaErrorInvalidValue;
  FAKE_GPU_TRY(CheckNoCaptureForbids());
  FAKE_GPU_TRY(DrainDevice(region->device));
  UnmapRegion(*region);
  if (region->type != cudaMemoryTypeHost) RefundMemory(region->device, region->size);
  return cudaSuccess;
}

cudaError_t AllocateInStream(void** address, size_t size) {
  *address = nullptr;
  if (size == 0) return cudaSuccess;
  FAKE_GPU_TRY(ChargeMemory(CurrentDevice(), size, 0));
  *address = MapRegion(size, cudaMemoryTypeDevice);
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t FreeInStream(void* address, cudaStream_t stream) {
  const std::optional<Region> region = FindRegion(address);
  if (!region) return address ? cudaErrorInvalidValue : cudaSuccess;
  if (ToStream(stream).capture) return cudaSuccess;  // replays go on using it
  RefundMemory(region->device, region->size, 0);
  Operation release;
  release.effect = [region] { UnmapRegion(*region); };
  return Submit(ToStream(stream), std::move(release));
}

cudaError_t PinHostMemory(void* address, size_t size) {
  Remember(address, size, cudaMemoryTypeHost);
  return cudaSuccess;
}

cudaError_t UnpinHostMemory(void* address) {
  const bool was_pinned = Forget(address);
  return was_pinned ? cudaSuccess : cudaErrorHostMemoryNotRegistered;
}

cudaError_t Copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool asynchronous) {
  if (bytes == 0) return cudaSuccess;
  Operation copy = DescribeCopy(to, from, bytes);
  ApiCall call = [&] {
    switch (copy.direction) {
      case Direction::kHostToDevice:
        return ApiCall(FAKE_GPU_DRIVER_ID(cuMemcpyHtoDAsync_v2));
      case Direction::kDeviceToHost:
        return ApiCall(FAKE_GPU_DRIVER_ID(cuMemcpyDtoHAsync_v2));
      default:
        return ApiCall(FAKE_GPU_DRIVER_ID(cuMemcpyDtoDAsync_v2));
    }
  }();
  return call.Return(RunCopy(std::move(copy), to, from, ToStream(stream), asynchronous));
}

cudaError_t SetMemory(void* address, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  Operation fill;
  fill.kind = Operation::Kind::kMemset;
  fill.bytes = bytes;
  fill.duration = kMinCopyTime + bytes / kDeviceBytesPerNanosecond;
  if (bytes <= kDataLimit) fill.effect = [=] { std::memset(address, value, bytes); };
  return ApiCall(FAKE_GPU_DRIVER_ID(cuMemsetD8Async)).Return(Submit(ToStream(stream), std::move(fill)));
}

}  // namespace fake_gpu
