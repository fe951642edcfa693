// Says what the profiled steps have shown of the operators that each line calls.
//
// A sample tells whether the thread was in a kernel, but not whether that kernel was worth its dispatch, nor
// whether the time outside it went into the dispatch or into other work on the same line. The number of a
// line's operators and their mean time tell both.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// Under a profile, an operator or a node on a few numbers takes 2 to 8 us, and one that is made of others,
// such as `cosine_similarity`, some 20 us.
inline constexpr double kMaxTinyOperatorNs = 28 * kMicrosecond;

// This autograd node is the backward of `torch.stack`.
inline constexpr std::string_view kStackBackward = "StackBackward0";

// Returns whether the operators, or the autograd nodes, of the group are too short to pay for their dispatch.
bool IsTinyOperator(const RankView& view, const pb::NodeProfile::Group& group);

// A line that calls one operator this often in a pass is taken to be in a loop, since few models have so many
// layers.
inline constexpr uint64_t kMinOperatorsOfLoop = 100;

struct OperatorLine {
  uint64_t count = 0;
  uint64_t ns = 0;
  uint64_t tiny_ns = 0;
  // An extension's operator may run its kernel in a way that samples do not see.
  uint64_t extension_ns = 0;
  // The line calls `torch.tensor`, which looks like a kernel to a sample while it reads a list.
  bool builds_tensor = false;
};

class OperatorLines {
 public:
  // One line of PyTorch serves many layers, so a line is the innermost frame with the first one outside
  // PyTorch.
  using Key = std::pair<uint32_t, uint32_t>;
  static std::optional<Key> KeyOf(const Stacks& stacks, uint64_t stack);

  explicit OperatorLines(const RankView& view);

  // Returns null if no operator was seen at the stack's line.
  const OperatorLine* Find(uint64_t stack) const;

 private:
  const Stacks& stacks_;
  absl::flat_hash_map<Key, OperatorLine> lines_;
};

// Returns whether a profile has seen all the operators of such time, so that a line without any runs none.
bool HasWholeProfile(const Rank& rank, pb::Phase phase);

}  // namespace stallwatch
