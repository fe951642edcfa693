// Encodes the records of memory.proto.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "shim/core/records.h"

namespace stallwatch::shim {

inline constexpr size_t kMemoryOrigins = static_cast<size_t>(wire::MemoryOrigin::kCount);

struct HolderRecord {
  wire::MemoryOrigin origin;
  bool goes_backward;
  uint64_t stack;
  const char* module;  // These two may be null.
  const char* module_type;
  uint64_t bytes;
  uint64_t blocks;
  uint64_t earlier_bytes;
};

struct FailureRecord {
  uint64_t bytes = 0;
  uint64_t stack = 0;
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;  // This is 0 if both are unknown.
  uint32_t model_per_mille = 0;
  const char* module_type = "";
  bool has_expandable_segments = false;
  bool has_cuda_graphs = false;
};

struct MemoryRecord {
  std::optional<uint32_t> device;
  std::span<const HolderRecord> holders;
  uint64_t unlisted_bytes = 0;
  uint64_t unlisted_blocks = 0;
  uint64_t reserved_bytes = 0;
  wire::MemoryOrigin origin{};
  const FailureRecord* failure = nullptr;
  uint64_t merged_holders = 0;
  uint64_t refused_blocks = 0;
  uint32_t model_calls = 0;
  bool has_optimizer = false;
  bool has_updated = false;
  bool has_gone_backward = false;
};

struct CurvePoint {
  uint64_t total_bytes;
  uint64_t fresh_bytes[kMemoryOrigins];
  uint64_t earlier_bytes[kMemoryOrigins];
};

// Returns whether the record was written.
bool WriteMemory(RecordWriter writer, const MemoryRecord& memory);
void WriteMemoryCurve(RecordWriter writer, std::optional<uint32_t> device,
                      std::span<const CurvePoint> points);

}  // namespace stallwatch::shim
