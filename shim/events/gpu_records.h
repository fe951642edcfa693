// Encodes the records of gpu.proto, and CudaError.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "shim/core/records.h"
#include "shim/events/launch_origin.h"

namespace stallwatch::shim {

struct CudaErrorRecord {
  std::string_view call;
  int32_t code = 0;
  uint64_t stack = 0;
  bool is_nccl = false;
  std::span<const uint32_t> last_kernels;
  uint32_t kernel = 0;
  uint64_t bytes = 0;
  uint32_t device = 0;
};

struct GpuCallRecord {
  wire::GpuCallKind kind{};
  uint64_t stack = 0;
  uint64_t count = 0;
  uint64_t bytes = 0;
};

struct GpuWorkItem {
  wire::GpuWorkKind kind{};
  uint32_t kernel = 0;
  uint64_t launch_ns = 0;
  uint64_t start_ns = 0;
  uint64_t duration_ns = 0;
  uint32_t device = 0;
  uint32_t stream = 0;
  bool follows_sync = false;
  LaunchOrigin origin;
};

struct GpuMarkRecord {
  uint64_t boundary_ns = 0;
  uint64_t unreached_ns = 0;
  std::optional<uint64_t> elapsed_ns;
  bool follows_gap = false;
  uint32_t device = 0;
  bool has_more_devices = false;
};

struct GpuDeviceRecord {
  uint32_t index = 0;
  std::string_view name;
  std::string_view uuid;
  uint32_t capability = 0;
  uint32_t memory_mib = 0;
};

void WriteCudaError(RecordWriter writer, const CudaErrorRecord& error);
bool WriteKernelName(RecordWriter writer, uint32_t id, std::string_view name, std::string_view library);
void WriteGpuCall(RecordWriter writer, const GpuCallRecord& call);
bool WriteGpuWork(RecordWriter writer, std::span<const GpuWorkItem> items);
bool WriteGpuTiming(RecordWriter writer, wire::GpuTimingState state, uint64_t until_ns = 0,
                    uint64_t from_ns = 0);
bool WriteGpuMarks(RecordWriter writer, std::span<const GpuMarkRecord> marks, uint64_t used_devices);
void WriteGpuDevice(RecordWriter writer, const GpuDeviceRecord& device);
void WriteRange(RecordWriter writer, std::string_view name, uint64_t duration_ns, uint32_t tid);

}  // namespace stallwatch::shim
