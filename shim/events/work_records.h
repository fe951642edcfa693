// Encodes the records of work.proto.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "shim/core/records.h"

namespace stallwatch::shim {

struct ArgumentRecord {
  static constexpr size_t kMaxSizes = 6;

  int64_t sizes[kMaxSizes];
  uint32_t tensors;
  uint32_t longest_row;
  uint16_t padding_per_mille;
  uint8_t size_count;
  uint8_t type;
  bool is_tensor;
  bool on_host;
  bool is_sparse;
  bool is_sequence_first;
};

struct WorkModuleRecord {
  char name[48];
  char type[48];
  uint64_t parameters;
  uint64_t trained_parameters;
  uint64_t stack;
  uint32_t parent;
  uint32_t instances;
};

struct WorkCallRecord {
  char name[72];
  std::span<const ArgumentRecord> arguments;
  uint64_t stack;
  uint64_t count;
  uint64_t host_ns;
  uint32_t parent;
  uint32_t module;
  wire::WorkCallKind kind;
  wire::WorkCallScope scope;
};

struct WorkBatchRecord {
  struct Input {
    ArgumentRecord tensor;
    char keyword[32];
  };

  Input inputs[4];
  ArgumentRecord sequence_first_input;
  uint32_t input_count;
  uint32_t further_calls;
  uint32_t module;
};

struct WorkRecord {
  std::span<const WorkModuleRecord> modules;
  std::span<const WorkCallRecord> calls;
  std::span<const WorkBatchRecord> batches;
  uint32_t number = 0;
  uint64_t duration_ns = 0;
  uint32_t backward_passes = 0;
  uint32_t updates = 0;
  bool is_partial = false;
  uint64_t callbacks = 0;
  bool allows_tf32 = false;
  bool cudnn_avoids_tf32 = false;
  bool cudnn_disabled = false;
  bool onednn_disabled = false;
};

struct LibraryRecord {
  char name[32];
  char version[32];
};

// Writes as many records as it takes. If one does not fit into the ring, the rest are left out.
void WriteWork(RecordWriter writer, const WorkRecord& work);
void WriteLibraries(RecordWriter writer, std::span<const LibraryRecord> libraries);

}  // namespace stallwatch::shim
