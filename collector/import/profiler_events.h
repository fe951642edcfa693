// Parses one PyTorch profiler trace, and keeps a few dozen bytes for each event that matters.
//
// A trace can be many gigabytes of JSON, its events are in no order, and its categories have changed between
// releases. The parser streams it, and leaves sorted lists that look the same for every release.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/trace/merge.h"
#include "proto/records.pb.h"

namespace stallwatch {

// A TextId is an index into ProfilerEvents::texts, where 0 is the empty text.
using TextId = uint32_t;

struct Interval {
  uint64_t duration_ns() const { return end_ns - start_ns; }

  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
};

// A HostEvent is an operator, an autograd node, a `record_function` range or a Python call.
struct HostEvent : Interval {
  static constexpr uint32_t kNoSequence = UINT32_MAX;

  // An operator has a sequence number if it ran with gradients enabled.
  bool HasSequence() const { return sequence != kNoSequence; }

  TextId name = 0;
  TextId thread = 0;
  TextId call_stack = 0;            // Only traces of 2021 and 2022 have this.
  uint32_t sequence = kNoSequence;  // This ties an autograd node to the operator that made it.
  bool is_node = false;
  bool is_annotation = false;
  // This is a JSON list of the profiler's three lists: of shapes, of types and, for a convolution, of values.
  TextId arguments = 0;
};

// An ApiCall is a call of the CUDA or HIP runtime or driver.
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
  TextId thread_before = 0;  // This is the thread of the host's event that came last before it in the file.
};

struct GpuMemoryEvent {
  uint64_t start_ns = 0;
  uint32_t allocated_mib = 0;
};

struct ProfilerEvents {
  // Times are moved so that the first event has this one.
  static constexpr uint64_t kStartNs = 1'000'000'000;

  std::deque<std::string> texts = {""};
  // Each of these lists is sorted by start, with an outer event before those inside it.
  std::vector<HostEvent> operators;
  std::vector<HostEvent> python_calls;
  std::vector<ApiCall> api_calls;
  std::vector<DeviceEvent> device_events;
  std::vector<GpuMemoryEvent> gpu_memory;
  uint64_t end_ns = kStartNs;
  uint64_t unix_start_ns = 0;
  // This is the lowest correlation of any API call. Work with a lower one was launched before the trace
  // began.
  uint64_t first_correlation = UINT64_MAX;

  std::optional<uint32_t> rank;
  uint32_t world_size = 0;
  uint32_t pid = 0;
  // A file may be several ranks' traces merged. These are their pids, and for the threads of all but the
  // first, the index of each one's process.
  std::vector<uint32_t> pids;
  std::map<TextId, uint32_t> process_of_thread;
  std::string backend;
  std::string host;
  std::vector<pb::GpuDevice> devices;
  // These say what could not be read. Each is the rest of a sentence that begins with the file's name.
  std::vector<std::string> read_problems;
};

// Returns InvalidArgument for a file of another kind.
absl::StatusOr<ProfilerEvents> ParseProfilerTrace(const std::filesystem::path& path,
                                                  const ProgressSink& progress);

}  // namespace stallwatch
