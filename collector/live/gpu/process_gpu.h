// All that the collector does about one process's use of GPUs.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "collector/ingest/gpu_step_assembler.h"
#include "collector/live/gpu/gpu_monitor.h"
#include "collector/live/gpu/kernel_table.h"
#include "collector/live/gpu/kernel_time_policy.h"
#include "collector/live/gpu/launch_meter.h"

namespace stallwatch {

// What the processes of a host share.
struct HostGpus {
  HostGpus(GpuTimingMode mode, const RecordSink& sink) : mode(mode), sink(sink), kernels(sink) {}

  GpuTimingMode mode;
  RecordSink sink;
  KernelTable kernels;
  GpuMonitor monitor;
};

class ProcessGpu {
 public:
  ProcessGpu(HostGpus& host, uint32_t process, int pid, SharedProcess& shared);

  // Takes a record from a ring, with the trace's stack ids in it. False if it is not about GPUs.
  bool Take(pb::Record& record);
  // After the step has been written.
  void AddStep(const pb::Record& record);
  // With each sample of the stepping thread.
  void Sample(uint64_t weight_ns);
  // Before each pulse: writes what has built up.
  void Update(uint64_t time_ns);
  // Once the rings are drained and the last step is written.
  void Finish(uint64_t time_ns);

  // The device that it launches on.
  std::optional<uint32_t> Device() const;
  void AddLastKernels(pb::Snapshot& snapshot) const;

 private:
  bool HasLaunched() const { return shared_.cuda.last_launches.launched.load() != 0; }
  void AddError(pb::CudaError& error);
  void WriteCalls(uint64_t time_ns);
  void WriteLaunches(uint64_t time_ns, bool is_last);
  void WriteState(uint64_t time_ns);
  void WriteBlindSpots(uint64_t time_ns, bool has_ended);

  HostGpus& host_;
  uint32_t process_;
  int pid_;
  SharedProcess& shared_;
  LaunchMeter launches_;
  KernelTimePolicy policy_;
  GpuStepAssembler steps_;
  absl::btree_map<std::tuple<int, uint64_t, int>, pb::GpuCall> calls_;  // by kind, stack and phase
  uint64_t last_call_ns_ = 0;
  absl::btree_map<uint32_t, std::string> uuids_;
  absl::btree_map<std::string, GpuMonitor::Cursor> cursors_;
  uint64_t first_launch_ns_ = 0;
  uint64_t launches_due_ns_ = 0;
  std::string told_about_times_;
  std::string told_about_nvml_;
  bool has_failed_ = false;
};

}  // namespace stallwatch
