// Keeps what a rank's tables of memory have said, for the host and for each GPU, and how much room was left
// beside the tensors.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/timeline/holder_kinds.h"

namespace stallwatch {

inline constexpr uint64_t kMebibyte = 1 << 20;

// This is CUDA's index of a GPU, or nothing for the host.
using MemoryDevice = std::optional<uint32_t>;

struct MemoryTable {
  pb::Memory record;
  uint64_t step = 0;
  uint64_t bytes = 0;  // of all tensors
};

// A pile is what one stack has allocated for earlier batches, and is still alive.
struct Pile {
  uint64_t stack = 0;
  HolderKind kind = HolderKind::kKept;
  uint64_t bytes = 0;
  uint64_t blocks = 0;
};

// A moment is the little that is kept of every table.
struct MemoryMoment {
  uint64_t step = 0;
  KindBytes kinds;
  uint64_t earlier_bytes = 0;
  std::vector<Pile> piles;  // the largest
};

struct PoolHistory {
  MemoryTable peak;
  MemoryTable latest;
  std::optional<MemoryTable> failure;  // the latest
  uint64_t failures = 0;
  std::vector<MemoryMoment> moments;  // They are thinned, and end with the latest.
  pb::MemoryCurve curve;              // of the batch that took most
};

// The host's memory as one pulse saw it.
struct HostMemory {
  uint64_t used_bytes() const { return own_bytes + workers_bytes; }
  uint64_t limit_bytes() const { return used_bytes() + room_bytes; }

  uint64_t own_bytes = 0;
  uint64_t workers_bytes = 0;
  uint64_t room_bytes = 0;
  uint64_t tensor_bytes = 0;  // in the latest table by then
  const char* whose_limit = "the machine's";
};

class MemoryHistory {
 public:
  void AddTable(const pb::Memory& record, uint64_t step, const Stacks& stacks);
  void AddWorkersTable(const pb::Memory& table);
  void AddCurve(const pb::MemoryCurve& curve);
  void AddPulse(const pb::Pulse& pulse);
  void AddGpuState(const pb::GpuState& state, const pb::GpuDevice& device);
  // Step numbers may start again when training does.
  void ForgetMoments();

  // Returns null if that allocator has sent no table.
  const PoolHistory* Find(MemoryDevice device) const;
  const absl::btree_map<MemoryDevice, PoolHistory>& pools() const { return pools_; }
  std::optional<uint32_t> last_failed_gpu() const { return last_failed_gpu_; }
  // This is the latest table of any of the rank's workers.
  const pb::Memory& workers_table() const { return workers_table_; }

  const HostMemory& host_peak() const { return host_peak_; }
  const HostMemory& host_latest() const { return host_latest_; }
  // Returns whether the host's memory was nearly gone when it was last seen, or was going that fast.
  bool HostWasRunningOut() const;
  // Returns how much of the GPU is taken by anything but this rank's allocator, if NVML has shown that.
  std::optional<uint64_t> BytesBesideAllocator(uint32_t device) const;

 private:
  struct GpuReading {
    uint32_t free_mib = 0;
    uint64_t reserved_bytes = 0;
    std::optional<uint64_t> bytes_beside_allocator;
  };

  uint64_t LatestHostTensorBytes() const;

  absl::btree_map<MemoryDevice, PoolHistory> pools_;
  std::optional<uint32_t> last_failed_gpu_;
  pb::Memory workers_table_;
  HostMemory host_peak_;
  HostMemory host_latest_;
  uint64_t last_fall_of_room_ = 0;
  absl::btree_map<uint32_t, GpuReading> gpu_readings_;
};

}  // namespace stallwatch
