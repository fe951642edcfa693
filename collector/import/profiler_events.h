// What is kept of one PyTorch profiler trace: a few dozen bytes for each event that matters.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "collector/trace/merge.h"
#include "proto/records.pb.h"

namespace stallwatch {

// An index into ProfilerEvents::texts. 0 is the empty text.
using TextId = uint32_t;

struct Interval {
  uint64_t duration_ns() const { return end_ns - start_ns; }

  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
};

// An operator, an autograd node, a `record_function` range or a Python call.
struct HostEvent : Interval {
  static constexpr uint32_t kNoSequence = UINT32_MAX;

  TextId name = 0;
  TextId thread = 0;
  TextId call_stack = 0;            // in traces of 2021 and 2022
  uint32_t sequence = kNoSequence;  // ties an autograd node to the operator that made it
  bool is_node = false;
  bool is_annotation = false;
};

// Of the CUDA or HIP runtime or driver.
struct ApiCall : Interval {
  enum Kind : uint8_t { kLaunch, kGraphLaunch, kCopy, kBlockingCopy, kMemset, kSync, kAllocate, kFree };

  uint64_t correlation = 0;
  TextId thread = 0;
  Kind kind = kLaunch;
};

struct DeviceEvent : Interval {
  uint64_t correlation = 0;
  uint64_t bytes = 0;
  TextId name = 0;
  uint32_t stream = 0;
  uint32_t device = 0;
  pb::GpuWork::Kind kind = pb::GpuWork::KERNEL;
};

struct GpuMemoryEvent {
  uint64_t start_ns = 0;
  uint32_t allocated_mib = 0;
};

struct ProfilerEvents {
  // Times are moved so that the first event has this one.
  static constexpr uint64_t kStartNs = 1'000'000'000;

  std::deque<std::string> texts = {""};
  // By start, and outer before inner.
  std::vector<HostEvent> operators;
  std::vector<HostEvent> python_calls;
  std::vector<ApiCall> api_calls;
  std::vector<DeviceEvent> device_events;
  std::vector<GpuMemoryEvent> gpu_memory;
  uint64_t end_ns = kStartNs;
  uint64_t unix_start_ns = 0;
  // Of any API call. Work with a lower one was launched before the trace began.
  uint64_t first_correlation = UINT64_MAX;

  std::optional<uint32_t> rank;
  uint32_t world_size = 0;
  uint32_t pid = 0;
  std::string backend;
  std::string host;
  std::vector<pb::GpuDevice> devices;
  // What could not be read. Each goes on from the file's name.
  std::vector<std::string> shortfalls;
};

// InvalidArgument for a file of another kind.
absl::StatusOr<ProfilerEvents> ParseProfilerTrace(const std::filesystem::path& path,
                                                  const ProgressSink& progress);

}  // namespace stallwatch
