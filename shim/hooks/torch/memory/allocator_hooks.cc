#include "shim/hooks/torch/memory/allocator_hooks.h"

#include <algorithm>
#include <cstdlib>

#include "shim/core/loaded_library.h"
#include "shim/core/thread.h"
#include "shim/hooks/torch/memory/listed_blocks.h"
#include "shim/hooks/torch/memory/pools.h"

namespace stallwatch::shim {
namespace {

// Past these, small blocks may matter, and new ones are listed too.
constexpr int64_t kMaxUnlistedHostBlocks = 16'384;
constexpr int64_t kMaxUnlistedGpuBytes = 64 << 20;
// A thread adds to the host's count after this many blocks, so that threads seldom contend for it.
constexpr int32_t kHostBlocksInBulk = 64;

// This mirrors c10::Device, which is passed by value.
struct Device {
  static constexpr int8_t kCuda = 1;

  int8_t type;
  int8_t index;
};

// A function of PyTorch that a wrapper hides. Its first call may come under an allocator's lock, or while
// `dlopen` runs a library's constructors, so `dlsym` is not asked for it.
template <typename Function>
class HiddenFunction {
 public:
  template <typename... Arguments>
  void operator()(const char* name, Arguments... arguments) {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) [[unlikely]] {
      function = Find(name);
    }
    if (function != nullptr) [[likely]] {
      function(arguments...);
    }
  }

  bool was_called() const { return function_.load(std::memory_order_relaxed) != nullptr; }

 private:
  // Another preloaded library that comes before this one may have passed the call on to it.
  STALLWATCH_COLD Function* Find(const char* name) {
    bool is_later = false;
    LoadedLibrary::Find([&](const LoadedLibrary& library) {
      const uint32_t symbol = is_later ? library.FindDefinition(name, nullptr) : 0;
      is_later |= library.Holds(this);
      if (symbol != 0) function_.store(reinterpret_cast<Function*>(library.AddressOf(symbol)));
      return symbol != 0;
    });
    return function_.load();
  }

  std::atomic<Function*> function_{nullptr};
};

constinit HiddenFunction<void(void*, void*, size_t)> real_host_new;
constinit HiddenFunction<void(void*, void*)> real_host_delete;
constinit std::atomic<bool> is_asked_for_small_blocks{false};
constinit std::atomic<bool> lists_small_host_blocks{false};
STALLWATCH_THREAD_LOCAL int32_t uncounted_host_blocks = 0;

[[gnu::noinline]] void AddUncountedHostBlocks() {
  const int64_t count = unlisted_host_blocks.fetch_add(uncounted_host_blocks, std::memory_order_relaxed) +
                        uncounted_host_blocks;
  uncounted_host_blocks = 0;
  const bool lists =
      count >= kMaxUnlistedHostBlocks || is_asked_for_small_blocks.load(std::memory_order_relaxed);
  if (lists != lists_small_host_blocks.load(std::memory_order_relaxed)) lists_small_host_blocks = lists;
}

void CountUnlistedHostBlock(int32_t change) {
  uncounted_host_blocks += change;
  if (std::abs(uncounted_host_blocks) == kHostBlocksInBulk) [[unlikely]] {
    AddUncountedHostBlocks();
  }
}

void NoteHostAllocation(uint64_t address, size_t bytes) {
  const bool is_wanted = bytes >= kMinListedBytes || lists_small_host_blocks.load(std::memory_order_relaxed);
  if (address == 0 || (is_wanted && ListBlock(kHostPool, address, bytes))) [[unlikely]] {
    return;
  }
  CountUnlistedHostBlock(1);
}

// The host's allocator does not say how large a block is as it frees it.
void NoteHostFree(uint64_t address) {
  if (pools[kHostPool].listed_bytes.get() != 0 && live_blocks.MayHold(address) && UnlistBlock(address))
    return;
  CountUnlistedHostBlock(-1);
}

// Returns kHostPool for anything but a GPU. With a profiler on, the host's blocks come this way too.
uint8_t PoolOfDevice(Device device) {
  const bool is_gpu = device.type == Device::kCuda && device.index >= 0 && device.index + 1 < kPoolCount;
  return STALLWATCH_USUALLY(is_gpu) ? device.index + 1 : kHostPool;
}

// `bytes` is negative for a free.
void NoteGpuBlock(uint64_t address, int64_t bytes, size_t reserved_bytes, Device device) {
  const uint8_t number = PoolOfDevice(device);
  if (number == kHostPool || bytes == 0) [[unlikely]] {
    return;
  }
  Pool& pool = pools[number];
  pool.reserved_bytes.Set(static_cast<int64_t>(reserved_bytes));
  if (bytes < 0) {
    const bool may_be_listed = -bytes >= kMinListedBytes || pool.listed_small_blocks.get() != 0;
    if (may_be_listed && live_blocks.MayHold(address) && UnlistBlock(address)) return;
    pool.unlisted_bytes.Add(bytes);
    return pool.unlisted_blocks.Add(-1);
  }
  const bool is_wanted = bytes >= kMinListedBytes || pool.unlisted_bytes.get() >= kMaxUnlistedGpuBytes ||
                         is_asked_for_small_blocks.load(std::memory_order_relaxed);
  if (is_wanted && ListBlock(number, address, bytes)) return;
  pool.unlisted_bytes.Add(bytes);
  pool.unlisted_blocks.Add(1);
  if (pool.bytes() > pool.peak_bytes.get()) [[unlikely]] {
    NoteUnlistedPeak(number);
  }
}

void NoteGpuFailure(int64_t bytes, size_t reserved_bytes, Device device) {
  const uint8_t pool = PoolOfDevice(device);
  if (pool == kHostPool) return;
  // The allocator has just given back all that it could.
  pools[pool].reserved_bytes.Set(static_cast<int64_t>(reserved_bytes));
  NoteFailedRequest(pool, bytes);
}

}  // namespace

bool HasSeenHostBlocks() { return real_host_new.was_called() && real_host_delete.was_called(); }

bool HasSeenGpuBlocks(uint32_t device) {
  return device + 1 < kPoolCount && pools[device + 1].reserved_bytes.get() != 0;
}

uint64_t CountSmallBlocks() {
  is_asked_for_small_blocks = shared_process->small_blocks_wanted.load(std::memory_order_relaxed) != 0;
  AddUncountedHostBlocks();
  int64_t count = 0;
  for (uint8_t pool = 0; pool < kPoolCount; ++pool)
    count += UnlistedBlocks(pool) + pools[pool].listed_small_blocks.get();
  return std::max<int64_t>(count, 0);
}

// Each name below is that of a function in namespace c10, as C++ spells it for the linker.
extern "C" {

// ProfiledCPUMemoryReporter::New
STALLWATCH_EXPORT STALLWATCH_HOT void _ZN3c1025ProfiledCPUMemoryReporter3NewEPvm(void* reporter,
                                                                                 void* address,
                                                                                 size_t bytes) {
  NoteHostAllocation(reinterpret_cast<uint64_t>(address), bytes);
  real_host_new(__func__, reporter, address, bytes);
}

// ProfiledCPUMemoryReporter::Delete
STALLWATCH_EXPORT STALLWATCH_HOT void _ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv(void* reporter,
                                                                                   void* address) {
  NoteHostFree(reinterpret_cast<uint64_t>(address));
  real_host_delete(__func__, reporter, address);
}

// ProfiledCPUMemoryReporter::OutOfMemory
STALLWATCH_EXPORT void _ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm(void* reporter, size_t bytes) {
  static constinit HiddenFunction<void(void*, size_t)> real;
  NoteFailedRequest(kHostPool, bytes);
  real(__func__, reporter, bytes);
}

// Wraps reportMemoryUsageToProfiler and reportOutOfMemoryToProfiler, whose totals have that type in their
// names.
#define STALLWATCH_GPU_ALLOCATOR_HOOKS(total)                                                         \
  STALLWATCH_EXPORT STALLWATCH_HOT void _ZN3c1027reportMemoryUsageToProfilerEPvl##total##NS_6DeviceE( \
      void* address, int64_t bytes, size_t allocated, size_t reserved, Device device) {               \
    static constinit HiddenFunction<void(void*, int64_t, size_t, size_t, Device)> real;               \
    NoteGpuBlock(reinterpret_cast<uint64_t>(address), bytes, reserved, device);                       \
    real(__func__, address, bytes, allocated, reserved, device);                                      \
  }                                                                                                   \
  STALLWATCH_EXPORT void _ZN3c1027reportOutOfMemoryToProfilerEl##total##NS_6DeviceE(                  \
      int64_t bytes, size_t allocated, size_t reserved, Device device) {                              \
    static constinit HiddenFunction<void(int64_t, size_t, size_t, Device)> real;                      \
    NoteGpuFailure(bytes, reserved, device);                                                          \
    real(__func__, bytes, allocated, reserved, device);                                               \
  }

STALLWATCH_GPU_ALLOCATOR_HOOKS(mm)
// The totals were signed in PyTorch 1.13.
STALLWATCH_GPU_ALLOCATOR_HOOKS(ll)

}  // extern "C"

}  // namespace stallwatch::shim
