#include "collector/timeline/holder_kinds.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <optional>

#include "collector/base/numbers.h"
#include "collector/base/text.h"

namespace stallwatch {
namespace {

constexpr std::pair<std::string_view, std::string_view> kHolderKindNames[kHolderKindCount] = {
    {"weights", "weights"},         {"optimizer", "optimizer state"}, {"other", "other tensors"},
    {"gradients", "gradients"},     {"kept", "kept tensors"},         {"batches", "batches"},
    {"activations", "activations"}, {"unlisted", "unlisted tensors"}, {"reserve", "unused reserve"},
    {"outside", "not tensors"},     {"workers", "loader workers"},    {"other_processes", "other processes"}};

// Some code shows what a block is for better than its origin does. A module's weights, for one, are known as
// such only once it has been called, and memory may run out before that.
std::optional<HolderKind> KindByCode(const Stacks& stacks, const pb::Memory::Holder& holder) {
  if (KindOfOrigin(holder.origin(), /*is_fresh=*/true) == HolderKind::kWeights ||
      holder.origin() == pb::Memory::BACKWARD)
    return std::nullopt;
  const std::string& file = stacks.InnermostFrame(holder.stack()).file();
  // These are the buckets in which gradients are reduced.
  if (file.ends_with("/torch/nn/parallel/distributed.py")) return HolderKind::kGradients;
  if (absl::StrContains(file, "/torch/optim/") && !file.ends_with("swa_utils.py"))
    return HolderKind::kOptimizer;
  if ((stacks.Activities(holder.stack()) & kInModule) != 0) return std::nullopt;
  if (absl::StrContains(file, "/torch/nn/modules/")) return HolderKind::kWeights;
  for (const uint32_t frame : stacks.FrameIndexes(holder.stack())) {
    const std::string& source = stacks.FrameAt(frame).source();
    if (ContainsAny(source, {"from_pretrained(", "load_state_dict(", "load_checkpoint"}))
      return absl::StrContains(source, "optim") ? HolderKind::kOptimizer : HolderKind::kWeights;
  }
  return std::nullopt;
}

// Gradients in float32 take twice the room of weights in half precision. What is far beyond that was made by
// earlier backward passes, and has been kept.
bool KeepsGradients(const pb::Memory& table) {
  constexpr uint64_t kMaxFactorOfWeights = 3;
  constexpr uint64_t kRoomForWorkspaces = 128 << 20;
  uint64_t weights = 0;
  uint64_t gradients = 0;
  for (const pb::Memory::Holder& holder : table.holders()) {
    if (holder.origin() == pb::Memory::TRAINED_WEIGHT || holder.origin() == pb::Memory::SET_UP)
      weights += holder.bytes();
    if (holder.origin() == pb::Memory::BACKWARD) gradients += holder.earlier_bytes();
  }
  return gradients > kMaxFactorOfWeights * weights + kRoomForWorkspaces;
}

}  // namespace

std::string_view HolderKindKey(HolderKind kind) { return kHolderKindNames[static_cast<size_t>(kind)].first; }

std::string_view HolderKindName(HolderKind kind) {
  return kHolderKindNames[static_cast<size_t>(kind)].second;
}

HolderKind KindOfOrigin(pb::Memory::Origin origin, bool is_fresh) {
  switch (origin) {
    case pb::Memory::TRAINED_WEIGHT:
    case pb::Memory::FIXED_WEIGHT:
      return HolderKind::kWeights;
    case pb::Memory::BACKWARD:
      return HolderKind::kGradients;
    case pb::Memory::UPDATE:
      return HolderKind::kOptimizer;
    case pb::Memory::LOADER:
      return is_fresh ? HolderKind::kBatches : HolderKind::kKept;
    case pb::Memory::BETWEEN:
    case pb::Memory::WITH_GRAD:
    case pb::Memory::WITHOUT_GRAD:
    case pb::Memory::EVAL_WITH_GRAD:
      return is_fresh ? HolderKind::kActivations : HolderKind::kKept;
    default:
      return HolderKind::kOther;
  }
}

std::vector<HolderPart> SplitByKind(const Stacks& stacks, const pb::Memory& table) {
  const bool keeps_gradients = KeepsGradients(table);
  std::vector<HolderPart> parts;
  for (const pb::Memory::Holder& holder : table.holders()) {
    HolderKind of_fresh = KindOfOrigin(holder.origin(), /*is_fresh=*/true);
    HolderKind of_earlier = KindOfOrigin(holder.origin(), /*is_fresh=*/false);
    if (of_earlier == HolderKind::kGradients && keeps_gradients) of_earlier = HolderKind::kKept;
    if (const std::optional<HolderKind> kind = KindByCode(stacks, holder)) of_fresh = of_earlier = *kind;
    const uint64_t earlier = std::min(holder.earlier_bytes(), holder.bytes());
    if (of_fresh == of_earlier || earlier == 0 || earlier == holder.bytes()) {
      parts.push_back(
          {earlier > 0 ? of_earlier : of_fresh, &holder, holder.bytes(), holder.blocks(), earlier});
      continue;
    }
    const uint64_t earlier_blocks = ClampToU64(holder.blocks() * Share(earlier, holder.bytes()) + 0.5);
    parts.push_back({of_earlier, &holder, earlier, std::max<uint64_t>(earlier_blocks, 1), earlier});
    parts.push_back({of_fresh, &holder, holder.bytes() - earlier,
                     std::max<uint64_t>(SaturatingSub(holder.blocks(), earlier_blocks), 1), 0});
  }
  return parts;
}

}  // namespace stallwatch
