#include "shim/events/gpu_records.h"

#include <algorithm>

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

// The names of CUTLASS's templates come near this length. A longer name is cut, and so stays mangled.
constexpr size_t kLongestKernelName = 16 << 10;

}  // namespace

void WriteCudaError(RecordWriter writer, const CudaErrorRecord& error) {
  using namespace field::CudaError;
  writer.Write(field::Record::kCudaError, Priority::kEssential, [&](Message& body) {
    body.AddText(kCall, error.call);
    body.add_int32(kCode, error.code);
    body.add_uint64(kStack, error.stack);
    body.add_bool(kIsNccl, error.is_nccl);
    for (const uint32_t kernel : error.last_kernels) body.add_uint32(kLastKernels, kernel);
    body.add_uint32(kKernel, error.kernel);
    body.add_uint64(kBytes, error.bytes);
    body.add_uint32(kDevice, error.device);
  });
}

bool WriteKernelName(RecordWriter writer, uint32_t id, std::string_view name, std::string_view library) {
  using namespace field::KernelName;
  return writer.Write(field::Record::kKernelName, Priority::kEssential, [&](Message& body) {
    body.add_uint32(kId, id);
    body.AddText(kName, {name.data(), std::min(name.size(), kLongestKernelName)});
    body.AddText(kLibrary, library);
  });
}

void WriteGpuCall(RecordWriter writer, const GpuCallRecord& call) {
  using namespace field::GpuCall;
  writer.Write(field::Record::kGpuCall, Priority::kDetail, [&](Message& body) {
    body.AddEnum(kKind, call.kind);
    body.add_uint64(kStack, call.stack);
    body.add_uint64(kCount, call.count);
    body.add_uint64(kBytes, call.bytes);
  });
}

bool WriteGpuWork(RecordWriter writer, std::span<const GpuWorkItem> items) {
  using namespace field::GpuWork;
  return writer.Write(field::Record::kGpuWork, Priority::kDetail, [&](Message& body) {
    for (const GpuWorkItem& item : items) {
      namespace Entry = field::GpuWorkItem;
      Message entry(body, kItems);
      entry.AddEnum(Entry::kKind, item.kind);
      entry.add_uint32(Entry::kKernel, item.kernel);
      entry.add_uint64(Entry::kLaunchNs, item.launch_ns);
      entry.add_uint64(Entry::kStartNs, item.start_ns);
      entry.add_uint64(Entry::kDurationNs, item.duration_ns);
      entry.add_uint32(Entry::kDevice, item.device);
      entry.add_uint32(Entry::kStream, item.stream);
      entry.add_bool(Entry::kFollowsSync, item.follows_sync);
      if (item.origin.stack != 0) entry.add_uint64(Entry::kStack, item.origin.stack);
      if (item.origin.call != 0) entry.add_uint32(Entry::kCall, item.origin.call);
    }
  });
}

bool WriteGpuTiming(RecordWriter writer, wire::GpuTimingState state, uint64_t until_ns, uint64_t from_ns) {
  using namespace field::GpuTiming;
  return writer.Write(field::Record::kGpuTiming, Priority::kEssential, [&](Message& body) {
    body.AddEnum(kState, state);
    body.add_uint64(kUntilNs, until_ns);
    body.add_uint64(kFromNs, from_ns);
  });
}

bool WriteGpuMarks(RecordWriter writer, std::span<const GpuMarkRecord> marks, uint64_t used_devices) {
  return writer.Write(field::Record::kGpuMarks, Priority::kDetail, [&](Message& body) {
    // A message with no field at all would not be written.
    if (marks.empty()) body.add_bool(field::GpuMarks::kBegins, true);
    body.add_uint64(field::GpuMarks::kUsedDevices, used_devices);
    for (const GpuMarkRecord& mark : marks) {
      namespace Entry = field::GpuMarksMark;
      Message entry(body, field::GpuMarks::kMarks);
      entry.add_uint64(Entry::kBoundaryNs, mark.boundary_ns);
      entry.add_uint64(Entry::kUnreachedNs, mark.unreached_ns);
      if (mark.elapsed_ns) entry.add_uint64(Entry::kElapsedNs, *mark.elapsed_ns);
      entry.add_bool(Entry::kFollowsGap, mark.follows_gap);
      entry.add_uint32(Entry::kDevice, mark.device);
      entry.add_bool(Entry::kHasMoreDevices, mark.has_more_devices);
    }
  });
}

void WriteGpuDevice(RecordWriter writer, const GpuDeviceRecord& device) {
  using namespace field::GpuDevice;
  writer.Write(field::Record::kGpuDevice, Priority::kEssential, [&](Message& body) {
    body.add_uint32(kIndex, device.index);
    body.AddText(kName, device.name);
    body.AddText(kUuid, device.uuid);
    body.add_uint32(kCapability, device.capability);
    body.add_uint32(kMemoryMib, device.memory_mib);
  });
}

void WriteRange(RecordWriter writer, std::string_view name, uint64_t duration_ns, uint32_t tid) {
  using namespace field::Range;
  writer.Write(field::Record::kRange, Priority::kDetail, [&](Message& body) {
    body.AddText(kName, name);
    body.add_uint64(kDurationNs, duration_ns);
    body.add_uint32(kTid, tid);
  });
}

}  // namespace stallwatch::shim
