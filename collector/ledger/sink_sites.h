// Finds the frame at which a stack's time is gathered into a sink, and the loops of tiny operators there.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "collector/ledger/ledger.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

class SinkSites {
 public:
  using Loop = std::pair<uint32_t, uint32_t>;  // a function, and the first line of a loop in it or 0

  SinkSites(const RankView& view, const Ledger& ledger);

  // Returns the innermost frame whose function calls PyTorch, or that PyTorch has called, as it does a hook.
  // Where there is none, as on another thread, it returns the user's outermost frame, or else a library's.
  std::optional<uint32_t> Of(uint64_t stack) const;

  // Returns the innermost loop that holds the frame.
  Loop LoopOf(uint32_t site) const;
  // Returns 0 unless that is a loop of tiny operators.
  uint64_t LoopCount(uint32_t site) const;
  // Returns the innermost loop of tiny operators that holds the frame, perhaps within other loops.
  std::optional<Loop> LoopAround(uint32_t site) const;

  // Returns whether the line calls an operator of any size as often as a loop does.
  bool Repeats(uint32_t site) const { return repeating_.contains(site); }
  // Returns whether the line calls `torch.stack` on tensors that have gradients.
  bool StacksTensors(uint32_t site) const { return stacking_.contains(site); }

 private:
  bool IsEditable(uint32_t index) const { return stacks_.OwnerAt(index) <= Owner::kLibrary; }
  std::optional<uint32_t> DirectCaller(uint64_t stack) const;
  void NoteCallers(uint64_t stack, bool in_torch);
  void NoteSamples(const Ledger& ledger);
  void NoteProfile(const RankView& view, const pb::NodeProfile& profile, uint64_t passes);

  const Stacks& stacks_;
  absl::flat_hash_set<uint32_t> calls_torch_;
  absl::flat_hash_set<uint32_t> repeating_;
  absl::flat_hash_set<uint32_t> stacking_;
  absl::flat_hash_map<Loop, uint64_t> loops_;
};

}  // namespace stallwatch
