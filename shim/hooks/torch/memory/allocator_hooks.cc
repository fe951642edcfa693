#include "shim/hooks/torch/memory/allocator_hooks.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "shim/core/handlers.h"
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

// Only libraries after this one count, since another preloaded one may have passed the call on to it.
std::optional<LoadedLibrary> NextLibraryWith(const char* name) {
  bool is_later = false;
  return LoadedLibrary::Find([&](const LoadedLibrary& library) {
    if (is_later) return library.FindDefinition(name, nullptr) != 0;
    is_later = library.Holds(pools);
    return false;
  });
}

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

  // Returns null until the first call.
  Function* found() const { return function_.load(std::memory_order_relaxed); }

 private:
  STALLWATCH_COLD Function* Find(const char* name) {
    if (const std::optional<LoadedLibrary> library = NextLibraryWith(name))
      function_.store(
          reinterpret_cast<Function*>(library->AddressOf(library->FindDefinition(name, nullptr))));
    return function_.load();
  }

  std::atomic<Function*> function_{nullptr};
};

using ReportGpuBlock = void(void* address, int64_t bytes, size_t allocated, size_t reserved, Device device);

constinit HiddenFunction<void(void*, void*, size_t)> real_host_new;
constinit HiddenFunction<void(void*, void*)> real_host_delete;
// Such names are those of functions in namespace c10, as C++ spells them for the linker.
constexpr const char* kHostNew = "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm";
constexpr const char* kHostDelete = "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv";

constinit std::atomic<bool> is_asked_for_small_blocks{false};
constinit uint64_t first_asked_ns = 0;  // The GIL guards it.
constinit std::atomic<bool> lists_small_host_blocks{false};
constinit std::atomic<bool> has_listed_on_host{false};
STALLWATCH_THREAD_LOCAL int32_t uncounted_host_blocks = 0;

STALLWATCH_HOT [[gnu::noinline]] void AddUncountedHostBlocks() {
  const int64_t count = unlisted_host_blocks.fetch_add(uncounted_host_blocks, std::memory_order_relaxed) +
                        uncounted_host_blocks;
  uncounted_host_blocks = 0;
  const PoolRest& rest = pools[kHostPool].rest;
  if (rest.is_on() && count > rest.max_load()) EndRest(kHostPool);
  if (!rest.is_on() && count > max_unlisted_host_blocks.load(std::memory_order_relaxed))
    max_unlisted_host_blocks.store(count, std::memory_order_relaxed);
  const bool lists =
      count >= kMaxUnlistedHostBlocks || is_asked_for_small_blocks.load(std::memory_order_relaxed);
  if (lists != lists_small_host_blocks.load(std::memory_order_relaxed)) lists_small_host_blocks = lists;
}

bool IsWantedOnHost(size_t bytes) {
  return (bytes >= kMinListedBytes && std::cmp_greater(bytes, pools[kHostPool].rest.largest_block())) ||
         lists_small_host_blocks.load(std::memory_order_relaxed);
}

// The host's allocator does not say how large a block is as it frees it.
bool MayBeListedOnHost(void* address) {
  return has_listed_on_host.load(std::memory_order_relaxed) &&
         live_blocks.MayHold(reinterpret_cast<uint64_t>(address));
}

void CountUnlistedHostBlock(int32_t change) {
  uncounted_host_blocks += change;
  if (std::abs(uncounted_host_blocks) >= kHostBlocksInBulk) AddUncountedHostBlocks();
}

// These two do all that their wrappers would need registers and a frame for.
STALLWATCH_HOT [[gnu::noinline]] void NoteHostAllocation(void* reporter, void* address, size_t bytes) {
  if (address != nullptr && IsWantedOnHost(bytes) &&
      ListBlock(kHostPool, reinterpret_cast<uint64_t>(address), bytes)) {
    if (!has_listed_on_host.load(std::memory_order_relaxed)) has_listed_on_host = true;
  } else if (address != nullptr) {
    CountUnlistedHostBlock(1);
  }
  real_host_new(kHostNew, reporter, address, bytes);
}

STALLWATCH_HOT [[gnu::noinline]] void NoteHostFree(void* reporter, void* address) {
  if (!MayBeListedOnHost(address) || !UnlistBlock(reinterpret_cast<uint64_t>(address)))
    CountUnlistedHostBlock(-1);
  real_host_delete(kHostDelete, reporter, address);
}

// With a profiler on, the host's blocks come the same way as a GPU's.
bool IsGpu(Device device) {
  return STALLWATCH_USUALLY(device.type == Device::kCuda) &&
         STALLWATCH_USUALLY(static_cast<uint8_t>(device.index) < kPoolCount - 1);
}

// Returns kHostPool for anything but a GPU.
uint8_t PoolOfDevice(Device device) { return IsGpu(device) ? device.index + 1 : kHostPool; }

bool MayGoUnlisted(const Pool& pool, int64_t bytes) {
  const int64_t unlisted_bytes = pool.unlisted_bytes.get() + bytes;
  if (pool.rest.is_on()) return unlisted_bytes <= pool.rest.max_load();
  return bytes < kMinListedBytes && unlisted_bytes <= kMaxUnlistedGpuBytes;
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
  if (pool.rest.is_on() && pool.unlisted_bytes.get() + bytes > pool.rest.max_load()) EndRest(number);
  const bool is_wanted =
      !MayGoUnlisted(pool, bytes) || is_asked_for_small_blocks.load(std::memory_order_relaxed);
  if (is_wanted && ListBlock(number, address, bytes)) return;
  pool.unlisted_bytes.Add(bytes);
  pool.unlisted_blocks.Add(1);
  if (pool.bytes() > pool.peak_bytes.get()) [[unlikely]] {
    NoteUnlistedPeak(number);
  }
}

// Counts an unlisted block that changes nothing else, and returns the function to go on to. Returns null for
// any other block, which is left to NoteGpuBlock.
[[gnu::always_inline]] inline ReportGpuBlock* CountGpuBlock(void* address, int64_t bytes, Device device) {
  if (!IsGpu(device)) [[unlikely]] {
    return nullptr;
  }
  Pool& pool = pools[device.index + 1];
  void* const quick_way = pool.quick_way.load(std::memory_order_relaxed);
  const bool is_plain =
      bytes > 0 ? MayGoUnlisted(pool, bytes) && pool.bytes() + bytes <= pool.peak_bytes.get()
                : bytes < 0 &&
                      (-bytes < kMinListedBytes || !live_blocks.MayHold(reinterpret_cast<uint64_t>(address)));
  if (quick_way == nullptr || !is_plain) [[unlikely]] {
    return nullptr;
  }
  pool.unlisted_bytes.Add(bytes);
  pool.unlisted_blocks.Add(bytes > 0 ? 1 : -1);
  return reinterpret_cast<ReportGpuBlock*>(quick_way);
}

void ChooseQuickWay(Device device, ReportGpuBlock* real) {
  const uint8_t number = PoolOfDevice(device);
  if (number == kHostPool) return;
  const bool only_counts = pools[number].listed_small_blocks.get() == 0 &&
                           !is_asked_for_small_blocks.load(std::memory_order_relaxed);
  pools[number].quick_way.store(only_counts ? reinterpret_cast<void*>(real) : nullptr,
                                std::memory_order_relaxed);
}

// The name comes last, so that the wrapper can jump here with its arguments in place.
[[gnu::noinline]] void NoteGpuBlockAndGoOn(void* address, int64_t bytes, size_t allocated, size_t reserved,
                                           Device device, const char* name) {
  // A process has one PyTorch, and so uses only one of the two names.
  static constinit HiddenFunction<ReportGpuBlock> real;
  NoteGpuBlock(reinterpret_cast<uint64_t>(address), bytes, reserved, device);
  ChooseQuickWay(device, real.found());
  real(name, address, bytes, allocated, reserved, device);
}

void NoteGpuFailure(int64_t bytes, size_t reserved_bytes, Device device) {
  const uint8_t pool = PoolOfDevice(device);
  if (pool == kHostPool) return;
  // The allocator has just given back all that it could.
  pools[pool].reserved_bytes.Set(static_cast<int64_t>(reserved_bytes));
  NoteFailedRequest(pool, bytes);
}

void StopListingSmallBlocks() {
  is_asked_for_small_blocks = lists_small_host_blocks = false;
  first_asked_ns = 0;
}
STALLWATCH_ADD_HANDLER(after_fork, StopListingSmallBlocks)

}  // namespace

bool SeesHostBlocks() {
  if (real_host_new.found() != nullptr && real_host_delete.found() != nullptr) return true;
  // A job on a GPU may never have made a tensor on the host.
  int references = 0;
  if (const std::optional<LoadedLibrary> library = NextLibraryWith(kHostNew)) {
    library->ForEachReference([&](const LoadedLibrary::Reference& reference) {
      references +=
          std::strcmp(reference.name, kHostNew) == 0 || std::strcmp(reference.name, kHostDelete) == 0 ? 1 : 0;
    });
  }
  return references >= 2;
}

bool HasSeenGpuBlocks(uint32_t device) {
  return device + 1 < kPoolCount && pools[device + 1].reserved_bytes.get() != 0;
}

uint64_t CountSmallBlocks() {
  // The line that the collector waits for may never show, and listing every block slows the job.
  constexpr uint64_t kLongestListing = 60 * kSecond;
  const bool is_wanted = shared_process->small_blocks_wanted.load(std::memory_order_relaxed) != 0;
  if (!is_wanted || first_asked_ns == 0) first_asked_ns = is_wanted ? NowNs() : 0;
  is_asked_for_small_blocks = is_wanted && NowNs() - first_asked_ns < kLongestListing;
  AddUncountedHostBlocks();
  int64_t count = 0;
  for (uint8_t pool = 0; pool < kPoolCount; ++pool) {
    count += UnlistedBlocks(pool) + pools[pool].listed_small_blocks.get();
    if (is_asked_for_small_blocks) pools[pool].quick_way = nullptr;
  }
  return std::max<int64_t>(count, 0);
}

extern "C" {

// ProfiledCPUMemoryReporter::New
STALLWATCH_HOT [[gnu::flatten]] STALLWATCH_EXPORT void _ZN3c1025ProfiledCPUMemoryReporter3NewEPvm(
    void* reporter, void* address, size_t bytes) {
  auto* const real = real_host_new.found();
  if (real == nullptr || address == nullptr || IsWantedOnHost(bytes) ||
      uncounted_host_blocks + 1 == kHostBlocksInBulk) [[unlikely]] {
    return NoteHostAllocation(reporter, address, bytes);
  }
  ++uncounted_host_blocks;
  real(reporter, address, bytes);
}

// ProfiledCPUMemoryReporter::Delete
STALLWATCH_HOT [[gnu::flatten]] STALLWATCH_EXPORT void _ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv(
    void* reporter, void* address) {
  auto* const real = real_host_delete.found();
  if (real == nullptr || MayBeListedOnHost(address) || uncounted_host_blocks - 1 == -kHostBlocksInBulk)
      [[unlikely]] {
    return NoteHostFree(reporter, address);
  }
  --uncounted_host_blocks;
  real(reporter, address);
}

// ProfiledCPUMemoryReporter::OutOfMemory
STALLWATCH_EXPORT void _ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm(void* reporter, size_t bytes) {
  static constinit HiddenFunction<void(void*, size_t)> real;
  NoteFailedRequest(kHostPool, bytes);
  real(__func__, reporter, bytes);
}

// Wraps reportMemoryUsageToProfiler and reportOutOfMemoryToProfiler, whose totals have that type in their
// names.
#define STALLWATCH_GPU_ALLOCATOR_HOOKS(total)                                               \
  [[gnu::section(".text.gpu_blocks"), gnu::flatten]] STALLWATCH_EXPORT void                 \
      _ZN3c1027reportMemoryUsageToProfilerEPvl##total##NS_6DeviceE(                         \
          void* address, int64_t bytes, size_t allocated, size_t reserved, Device device) { \
    ReportGpuBlock* const real = CountGpuBlock(address, bytes, device);                     \
    if (real != nullptr) return real(address, bytes, allocated, reserved, device);          \
    NoteGpuBlockAndGoOn(address, bytes, allocated, reserved, device, __func__);             \
  }                                                                                         \
  STALLWATCH_EXPORT void _ZN3c1027reportOutOfMemoryToProfilerEl##total##NS_6DeviceE(        \
      int64_t bytes, size_t allocated, size_t reserved, Device device) {                    \
    static constinit HiddenFunction<void(int64_t, size_t, size_t, Device)> real;            \
    NoteGpuFailure(bytes, reserved, device);                                                \
    real(__func__, bytes, allocated, reserved, device);                                     \
  }

STALLWATCH_GPU_ALLOCATOR_HOOKS(mm)
// The totals were signed in PyTorch 1.13.
STALLWATCH_GPU_ALLOCATOR_HOOKS(ll)

}  // extern "C"

}  // namespace stallwatch::shim
