// The collector's side of one process's work on GPUs.
#pragma once

#include <cstdint>

#include "collector/ingest/record_sink.h"
#include "proto/shared_memory.h"

namespace stallwatch {

class GpuWatcher {
 public:
  GpuWatcher(uint32_t /*process*/, int /*pid*/, SharedProcess& /*shared*/, RecordSink /*sink*/) {}

  // A record from a ring, whose stacks have the trace's ids. Returns whether it was used up; else it is
  // written as this leaves it.
  bool Take(pb::Record& record) { return record.has_kernel_name() || record.has_gpu_work(); }
  // What the step assembler has written.
  void AddStep(const pb::Record& /*record*/) {}
  void Pulse(uint64_t /*now_ns*/) {}
  void AddLastKernels(pb::Snapshot& /*snapshot*/) {}
  void Finish(uint64_t /*now_ns*/) {}
};

}  // namespace stallwatch
