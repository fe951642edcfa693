// The kinds of holder of memory, and the rules that give a block its kind from its origin and its age.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>

#include "collector/timeline/stacks.h"

namespace stallwatch {

// The kinds up to kUnlisted are tensors.
enum class HolderKind {
  kWeights,
  kOptimizer,
  kOther,
  kGradients,
  kKept,
  kBatches,
  kActivations,
  kUnlisted,
  kReserve,
  kOutside,
  kWorkers,
  kOtherProcesses,
};
inline constexpr size_t kHolderKindCount = static_cast<size_t>(HolderKind::kOtherProcesses) + 1;

inline bool IsOfTensors(HolderKind kind) { return kind <= HolderKind::kUnlisted; }

// Returns the name that JSON and the page's classes use, such as "kept".
std::string_view HolderKindKey(HolderKind kind);
// Returns words for a reader, such as "kept tensors".
std::string_view HolderKindName(HolderKind kind);

struct KindBytes {
  uint64_t& operator[](HolderKind kind) { return bytes[static_cast<size_t>(kind)]; }
  uint64_t operator[](HolderKind kind) const { return bytes[static_cast<size_t>(kind)]; }
  uint64_t Total() const { return std::accumulate(bytes.begin(), bytes.end(), uint64_t{0}); }

  std::array<uint64_t, kHolderKindCount> bytes{};
};

HolderKind KindOfOrigin(pb::Memory::Origin origin, bool is_fresh);

// The part of a table's holder that is of one kind.
struct HolderPart {
  HolderKind kind;
  const pb::Memory::Holder* holder;
  uint64_t bytes;
  uint64_t blocks;  // Where a holder has two parts, its blocks are taken to be of one size.
  uint64_t earlier_bytes;
};

// The parts point into the table.
std::vector<HolderPart> SplitByKind(const Stacks& stacks, const pb::Memory& table);

}  // namespace stallwatch
