// Accounts for the memory of the host or of one GPU at one moment: the tensors by kind, line and module, and
// what lies beside them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// Sums the blocks of one kind that one line allocated.
struct HolderRow {
  HolderKind kind;
  const pb::Frame* line = nullptr;
  uint64_t bytes = 0;
  uint64_t blocks = 0;  // This is 0 for what is not tensors.
};

// A module's bytes include those of the modules in it.
struct ModuleBytes {
  std::string name;
  uint64_t bytes = 0;
  bool has_parts = false;
};

// It points into the timeline.
struct MemoryUse {
  uint64_t TensorBytes() const;
  // Returns what is held against the limit. On a GPU that is the tensors, as `max_memory_allocated` counts
  // them, and on the host the whole process with its workers.
  uint64_t UsedBytes() const { return device ? TensorBytes() : kinds.Total(); }
  // A holder's blocks are taken to be of one size.
  uint64_t LargestBlockOfStep() const;

  MemoryDevice device;
  const MemoryTable* table = nullptr;  // This is null where no tensor has been listed.
  std::optional<uint64_t> limit_bytes;
  KindBytes kinds;
  std::vector<HolderPart> parts;
  std::vector<HolderRow> rows;  // The largest comes first.
};

// These return nothing if that memory was never measured.
std::optional<MemoryUse> MemoryAtPeak(const RankView& view, MemoryDevice device);
std::optional<MemoryUse> LatestMemory(const RankView& view, MemoryDevice device);
// This is at the latest request that failed.
std::optional<MemoryUse> MemoryAtFailure(const RankView& view, MemoryDevice device);

// Returns the peak of each GPU that has held tensors, with the fullest first, and then that of the host.
std::vector<MemoryUse> MemoryPeaks(const RankView& view);

// Returns the modules with a notable part of the activations. Each is followed by those in it, and of
// siblings the largest comes first.
std::vector<ModuleBytes> ActivationsByModule(const MemoryUse& use);

// Returns text such as "activations 12 GiB, weights 2.0 GiB", for the kinds that are a notable part of
// `whole`, largest first.
std::string DescribeKinds(const KindBytes& bytes, uint64_t whole);

}  // namespace stallwatch
