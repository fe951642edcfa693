// Encodes the records about the job's own state. See records.proto.
#pragma once

#include "shim/core/records.h"

namespace stallwatch::shim {

struct StatusRecord {
  bool operator==(const StatusRecord&) const = default;

  bool anomaly_mode = false;
  uint64_t anomaly_stack = 0;
  bool launch_blocking = false;
  bool gpus_hidden = false;
  uint32_t torch_threads = 0;
  uint32_t gpu_allocated_mib = 0;
  uint64_t allocator_retries = 0;
  bool gc_disabled = false;
  uint64_t allocator_frees = 0;
  bool cudnn_benchmark = false;
  uint64_t python_blocks = 0;
  uint64_t small_blocks = 0;
};

void WriteStatus(RecordWriter writer, const StatusRecord& status);
void WriteGuardFailure(RecordWriter writer, std::string_view reason, const FrameText& function);
void WriteLoss(RecordWriter writer, wire::LossKind kind, uint64_t stack, uint64_t unseen_passes);
void WriteException(RecordWriter writer, std::string_view type, std::string_view message, uint64_t stack);

}  // namespace stallwatch::shim
