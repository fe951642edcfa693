// Reads a profiler trace's calls of the CUDA or HIP runtime, and the work that they gave the GPU.
//
// A call and its work are separate events, tied by a correlation number. Only the two together show a copy's
// direction and size, whether the host waited for it, and when a kernel was launched.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string_view>

#include "collector/base/record_sink.h"
#include "collector/import/definitions.h"
#include "collector/import/host_phases.h"
#include "collector/steps/step_totals.h"

namespace stallwatch {

class GpuActivity {
 public:
  GpuActivity(const ProfilerEvents& events, const HostMarks& marks);

  // Says when the host waited for the GPU or for its memory.
  const Track<pb::WaitKind>& waits() const { return waits_; }
  // Says when the GPU had work.
  const Track<bool>& busy() const { return busy_; }

  // Writes all the trace's kernels, copies and memsets as GpuWork records. `stacks` gives the stack of a
  // launch.
  void WriteWork(Definitions& definitions, const Track<uint32_t>& stacks, const RecordSink& sink) const;
  // Writes the calls made during `step` as GpuCall records, and counts them in `totals`.
  void WriteCalls(const Interval& step, const Track<pb::Phase>& phases, const Track<uint32_t>& stacks,
                  StepTotals& totals, const RecordSink& sink) const;

 private:
  struct Launch {
    uint64_t time_ns;
    bool follows_sync;
  };

  const DeviceEvent* CopyOf(const ApiCall& call) const;
  bool HasInName(const DeviceEvent* copy, std::string_view part) const;
  pb::WaitKind WaitOf(const ApiCall& call) const;
  bool Synchronises(const ApiCall& call) const;
  absl::flat_hash_map<uint64_t, Launch> LaunchesByCorrelation() const;

  const ProfilerEvents& events_;
  const HostMarks& marks_;
  absl::flat_hash_map<uint64_t, const DeviceEvent*> copies_by_correlation_;
  Track<pb::WaitKind> waits_;
  Track<bool> busy_;
};

}  // namespace stallwatch
