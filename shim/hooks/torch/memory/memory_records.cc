#include "shim/hooks/torch/memory/memory_records.h"

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

void AddHolder(Message& memory, const HolderRecord& holder) {
  using namespace field::MemoryHolder;
  Message body(memory, field::Memory::kHolders);
  body.AddEnum(kOrigin, holder.origin);
  body.add_uint64(kStack, holder.stack);
  if (holder.module != nullptr) body.AddText(kModule, holder.module);
  if (holder.module_type != nullptr) body.AddText(kModuleType, holder.module_type);
  body.add_uint64(kBytes, holder.bytes);
  body.add_uint64(kBlocks, holder.blocks);
  body.add_uint64(kEarlierBytes, holder.earlier_bytes);
  body.add_bool(kGoesBackward, holder.goes_backward);
}

void AddFailedRequest(Message& memory, const FailureRecord& failure) {
  using namespace field::MemoryFailure;
  Message body(memory, field::Memory::kFailure);
  body.add_uint64(kBytes, failure.bytes);
  body.add_uint64(kStack, failure.stack);
  if (failure.total_bytes != 0) body.add_uint64(kFreeBytes, failure.free_bytes);
  body.add_uint64(kTotalBytes, failure.total_bytes);
  body.add_uint32(kModelPerMille, failure.model_per_mille);
  body.AddText(kModuleType, failure.module_type);
  body.add_bool(kHasExpandableSegments, failure.has_expandable_segments);
  body.add_bool(kHasCudaGraphs, failure.has_cuda_graphs);
}

void AddKibibytes(Message& point, uint32_t number, const uint64_t (&bytes)[kMemoryOrigins]) {
  uint64_t kibibytes[kMemoryOrigins];
  for (size_t origin = 0; origin < kMemoryOrigins; ++origin) kibibytes[origin] = bytes[origin] >> 10;
  point.add_packed_uint64(number, std::begin(kibibytes), std::end(kibibytes));
}

}  // namespace

bool WriteMemory(RecordWriter writer, const MemoryRecord& memory) {
  using namespace field::Memory;
  return writer.Write(field::Record::kMemory, Priority::kDetail, [&](Message& body) {
    if (memory.device) body.add_uint32(kDevice, *memory.device);
    for (const HolderRecord& holder : memory.holders) AddHolder(body, holder);
    body.add_uint64(kUnlistedBytes, memory.unlisted_bytes);
    body.add_uint64(kUnlistedBlocks, memory.unlisted_blocks);
    body.add_uint64(kReservedBytes, memory.reserved_bytes);
    body.AddEnum(kOrigin, memory.origin);
    if (memory.failure != nullptr) AddFailedRequest(body, *memory.failure);
    body.add_uint64(kMergedHolders, memory.merged_holders);
    body.add_uint64(kRefusedBlocks, memory.refused_blocks);
    body.add_uint32(kModelCalls, memory.model_calls);
    body.add_bool(kHasOptimizer, memory.has_optimizer);
    body.add_bool(kHasUpdated, memory.has_updated);
    body.add_bool(kHasGoneBackward, memory.has_gone_backward);
  });
}

void WriteMemoryCurve(RecordWriter writer, std::optional<uint32_t> device,
                      std::span<const CurvePoint> points) {
  writer.Write(field::Record::kMemoryCurve, Priority::kDetail, [&](Message& body) {
    if (device) body.add_uint32(field::MemoryCurve::kDevice, *device);
    for (const CurvePoint& point : points) {
      Message entry(body, field::MemoryCurve::kPoints);
      AddKibibytes(entry, field::MemoryCurvePoint::kFreshKib, point.fresh_bytes);
      AddKibibytes(entry, field::MemoryCurvePoint::kEarlierKib, point.earlier_bytes);
    }
  });
}

}  // namespace stallwatch::shim
