#include "collector/ledger/operator_lines.h"

#include <algorithm>

namespace stallwatch {
namespace {

// On a GPU, launches add to the time of a tiny operator.
constexpr double kFactorOfLaunch = 3;
// These compute nothing. They make a view for each part, as iterating over a tensor does, and as
// backward does where a loop's results were stacked.
constexpr std::string_view kOperatorsThatSplit[] = {"aten::unbind",           "aten::split",
                                                    "aten::split_with_sizes", "aten::chunk",
                                                    "aten::tensor_split",     kStackBackward};

}  // namespace

bool IsTinyOperator(const RankView& view, const pb::NodeProfile::Group& group) {
  if (std::ranges::count(kOperatorsThatSplit, group.name()) > 0) return true;
  return Share(group.duration_ns(), group.count()) <
         kMaxTinyOperatorNs * (view.rank.UsesGpu() ? kFactorOfLaunch : 1);
}

std::optional<OperatorLines::Key> OperatorLines::KeyOf(const Stacks& stacks, uint64_t stack) {
  const std::span<const uint32_t> frames = stacks.FrameIndexes(stack);
  if (frames.empty()) return std::nullopt;
  const auto caller =
      std::ranges::find_if(frames, [&](uint32_t index) { return stacks.OwnerAt(index) != Owner::kTorch; });
  return Key(frames.front(), caller != frames.end() ? *caller : frames.front());
}

OperatorLines::OperatorLines(const RankView& view) : stacks_(view.stacks()) {
  for (const std::optional<pb::NodeProfile>* profile : {&view.rank.node_profile, &view.rank.call_profile}) {
    if (!profile->has_value()) continue;
    for (const pb::NodeProfile::Group& group : (*profile)->operators()) {
      const std::optional<Key> key = KeyOf(stacks_, group.stack());
      if (!key) continue;
      OperatorLine& line = lines_[*key];
      line.count += group.count();
      line.ns += group.duration_ns();
      line.builds_tensor |= group.name().starts_with("aten::lift") && group.count() < kMinOperatorsOfLoop;
      if (IsTinyOperator(view, group)) {
        line.tiny_ns += group.duration_ns();
      } else if (!group.name().starts_with("aten::")) {
        line.extension_ns += group.duration_ns();
      }
    }
  }
}

const OperatorLine* OperatorLines::Find(uint64_t stack) const {
  const std::optional<Key> key = KeyOf(stacks_, stack);
  const auto found = key ? lines_.find(*key) : lines_.end();
  return found != lines_.end() ? &found->second : nullptr;
}

bool HasWholeProfile(const Rank& rank, pb::Phase phase) {
  const bool has_no_backward =
      phase == pb::PHASE_EVAL || phase == pb::PHASE_ROLLOUT || rank.history.runs_inference();
  const std::optional<pb::NodeProfile>& profile = has_no_backward ? rank.call_profile : rank.node_profile;
  return profile && profile->calls() > 0 && !profile->is_partial();
}

}  // namespace stallwatch
