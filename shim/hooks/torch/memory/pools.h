// The state of each of PyTorch's allocators, which the hooks change and the reports read. A pool is one
// allocator: the host's, or that of one GPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "shim/core/export.h"
#include "shim/hooks/torch/memory/batch_curve.h"
#include "shim/hooks/torch/memory/batch_stage.h"
#include "shim/hooks/torch/memory/block_table.h"
#include "shim/hooks/torch/memory/holder_book.h"
#include "shim/hooks/torch/memory/pool_rest.h"

namespace stallwatch::shim {

inline constexpr uint8_t kHostPool = 0;
inline constexpr uint8_t kPoolCount = 65;

inline std::optional<uint32_t> DeviceOfPool(uint8_t pool) {
  return pool != kHostPool ? std::optional<uint32_t>(pool - 1) : std::nullopt;
}

// A figure with one writer at a time, which other threads may read.
class Gauge {
 public:
  int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void Set(int64_t value) { value_.store(value, std::memory_order_relaxed); }
  void Add(int64_t change) { Set(get() + change); }

 private:
  std::atomic<int64_t> value_{0};
};

// What a pool had at its peak, beside its holders.
struct PoolPeak {
  PeakMark mark;
  uint64_t unlisted_bytes;
  uint64_t unlisted_blocks;
  uint64_t reserved_bytes;
  uint32_t model_calls;
  wire::MemoryOrigin origin;
};

struct alignas(64) Pool {
  int64_t bytes() const { return listed_bytes.get() + unlisted_bytes.get(); }

  // The hooks read these for every block, so they share a line of the cache. A GPU's allocator writes the
  // unlisted figures and the reserve under its own lock, and MemoryLock guards the writing of the others.
  Gauge unlisted_bytes;
  Gauge unlisted_blocks;
  Gauge listed_bytes;
  Gauge peak_bytes;  // since the pool's last report
  // This is PyTorch's own function for a GPU's blocks, or null while small ones need more than counting.
  std::atomic<void*> quick_way{nullptr};
  PoolRest rest;

  Gauge reserved_bytes;
  Gauge listed_small_blocks;
  PoolPeak peak = {};
  uint64_t refused_blocks = 0;
  bool has_listed = false;
};

// MemoryLock guards these, unless their types say otherwise.
inline constinit Pool pools[kPoolCount] = {};
inline constinit BlockTable live_blocks;
inline constinit HolderBook holders;
STALLWATCH_HOT_TABLE inline constinit BatchStage stage;
inline constinit uint32_t batch_number = 0;
inline constinit BatchCurve batch_curve;
// This is the pool that the curve follows.
inline constinit std::optional<uint8_t> pool_of_curve;
// This stands for the `unlisted_blocks` of the host's pool, whose allocator has no lock. Threads add to it in
// bulk, so it may lag behind by some blocks for each.
inline constinit std::atomic<int64_t> unlisted_host_blocks{0};

// This is the highest that the count has been.
inline constinit std::atomic<int64_t> max_unlisted_host_blocks{0};

inline int64_t UnlistedBlocks(uint8_t pool) {
  return pool == kHostPool ? unlisted_host_blocks.load(std::memory_order_relaxed)
                           : pools[pool].unlisted_blocks.get();
}

// Makes the pool's present state its peak. Needs MemoryLock.
inline void MarkPeak(uint8_t number, wire::MemoryOrigin origin) {
  Pool& pool = pools[number];
  // A forked child also frees blocks that it has not seen allocated.
  const auto at_least_zero = [](int64_t figure) { return static_cast<uint64_t>(figure > 0 ? figure : 0); };
  pool.peak_bytes.Set(pool.bytes());
  pool.peak = {.mark = {pool.peak.mark.number + 1, batch_number},
               .unlisted_bytes = at_least_zero(pool.unlisted_bytes.get()),
               .unlisted_blocks = at_least_zero(UnlistedBlocks(number)),
               .reserved_bytes = at_least_zero(pool.reserved_bytes.get()),
               .model_calls = stage.calls(),
               .origin = origin};
}

}  // namespace stallwatch::shim
