// All that the collector does about one process's use of GPUs.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <string>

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
  TimingPlan timing_plan;
};

class GpuWatcher {
 public:
  GpuWatcher(HostGpus& host, uint32_t process, int pid, SharedProcess& shared, RecordSink sink);

  // A record from a ring, whose stacks have the trace's ids. Returns whether it was used up; else it is
  // written as this leaves it.
  bool Take(pb::Record& record);
  // Takes a step that the pipeline has made, to decide when kernel times are taken.
  void AddStep(const pb::Record& record);
  void AddSample(pb::WaitKind wait, uint64_t weight_ns);
  void Pulse(uint64_t time_ns);
  void AddLastKernels(pb::Snapshot& snapshot) const;
  // Call this once the rings have been read for the last time.
  void Finish(uint64_t time_ns);

 private:
  bool HasLaunched() const { return shared_.cuda.last_launches.launched.load() != 0; }
  void AddError(pb::CudaError& error);
  void WriteUnseenError(const pb::Record& exception);
  void WriteLaunches(uint64_t time_ns, bool is_last);
  void WriteState(uint64_t time_ns);
  void WriteBlindSpots(uint64_t time_ns, bool has_ended);

  HostGpus& host_;
  uint32_t process_;
  int pid_;
  SharedProcess& shared_;
  RecordSink sink_;
  LaunchMeter launches_;
  KernelTimePolicy policy_;
  absl::btree_map<uint32_t, std::string> uuids_;
  absl::btree_map<std::string, GpuMonitor::Cursor> cursors_;
  uint64_t first_launch_ns_ = 0;
  uint64_t launches_due_ns_ = 0;
  std::string told_about_times_;
  std::string told_about_nvml_;
  bool has_failed_ = false;
};

}  // namespace stallwatch
