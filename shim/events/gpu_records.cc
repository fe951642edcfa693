#include "shim/events/gpu_records.h"

#include <algorithm>

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

// The fields of pb.Record.
enum RecordField : uint32_t {
  kCudaError = 13,
  kKernelName = 26,
  kGpuCall = 28,
  kGpuWork = 29,
  kGpuDevice = 31,
  kGpuTiming = 33,
  kRange = 34,
};

// CUTLASS's templates come near this. A longer name is cut, and so stays mangled.
constexpr size_t kLongestKernelName = 16 << 10;

template <typename Enum>
void AddEnum(Message& message, uint32_t field, Enum value) {
  message.add_uint32(field, static_cast<uint32_t>(value));
}

}  // namespace

void WriteCudaError(RecordWriter writer, const CudaErrorRecord& error) {
  writer.Write(kCudaError, Priority::kEssential, [&](Message& body) {
    AddText(body, 1, error.call);
    body.add_int32(2, error.code);
    body.add_uint64(3, error.stack);
    body.add_bool(4, error.is_nccl);
    for (const uint32_t kernel : error.last_kernels) body.add_uint32(5, kernel);
    body.add_uint32(6, error.kernel);
    body.add_uint64(7, error.bytes);
    AddEnum(body, 8, error.phase);
    body.add_uint32(10, error.device);
  });
}

bool WriteKernelName(RecordWriter writer, uint32_t id, std::string_view name, std::string_view library) {
  return writer.Write(kKernelName, Priority::kEssential, [&](Message& body) {
    body.add_uint32(1, id);
    AddText(body, 2, {name.data(), std::min(name.size(), kLongestKernelName)});
    AddText(body, 3, library);
  });
}

void WriteGpuCall(RecordWriter writer, const GpuCallRecord& call) {
  writer.Write(kGpuCall, Priority::kDetail, [&](Message& body) {
    AddEnum(body, 1, call.kind);
    body.add_uint64(2, call.stack);
    body.add_uint64(3, call.count);
    body.add_uint64(4, call.bytes);
    AddEnum(body, 5, call.phase);
  });
}

bool WriteGpuWork(RecordWriter writer, std::span<const GpuWorkItem> items) {
  return writer.Write(kGpuWork, Priority::kDetail, [&](Message& body) {
    for (const GpuWorkItem& item : items) {
      Message entry(body, 1);
      AddEnum(entry, 1, item.kind);
      entry.add_uint32(2, item.kernel);
      entry.add_uint64(3, item.launch_ns);
      entry.add_uint64(4, item.start_ns);
      entry.add_uint64(5, item.duration_ns);
      entry.add_uint32(6, item.device);
      entry.add_uint32(7, item.stream);
      entry.add_bool(8, item.follows_sync);
    }
  });
}

void WriteGpuTiming(RecordWriter writer, wire::GpuTiming state, uint64_t until_ns) {
  writer.Write(kGpuTiming, Priority::kEssential, [&](Message& body) {
    AddEnum(body, 1, state);
    body.add_uint64(2, until_ns);
  });
}

void WriteGpuDevice(RecordWriter writer, const GpuDeviceRecord& device) {
  writer.Write(kGpuDevice, Priority::kEssential, [&](Message& body) {
    body.add_uint32(1, device.index);
    AddText(body, 2, device.name);
    AddText(body, 3, device.uuid);
    body.add_uint32(4, device.capability);
    body.add_uint32(5, device.memory_mib);
  });
}

void WriteRange(RecordWriter writer, std::string_view name, uint64_t duration_ns, uint32_t tid) {
  writer.Write(kRange, Priority::kDetail, [&](Message& body) {
    AddText(body, 1, name);
    body.add_uint64(2, duration_ns);
    body.add_uint32(3, tid);
  });
}

}  // namespace stallwatch::shim
