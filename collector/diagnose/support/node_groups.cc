#include "collector/diagnose/support/node_groups.h"

#include <algorithm>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

constexpr double kMinLoopShareOfBackward = 0.4;

// Each of these nodes makes or copies a gradient of the whole tensor, however small its own part.
bool HasFullSizeGradient(const std::string& node) {
  return ContainsAny(node, {"SelectBackward", "SliceBackward", "IndexBackward", "CopySlices",
                            "IndexPutBackward", "GatherBackward", "AsStridedBackward"});
}

}  // namespace

std::vector<Nodes> GroupNodes(const Stacks& stacks, const pb::NodeProfile& profile) {
  std::vector<Nodes> groups;
  for (const pb::NodeProfile::Group& group : profile.groups()) {
    const pb::Frame* line = stacks.LineToBlame(group.stack(), Blame::kInnermost);
    auto same = std::ranges::find_if(
        groups, [&](const Nodes& each) { return each.line == line && each.name == group.name(); });
    if (same == groups.end()) same = groups.insert(same, {group.name(), line});
    same->count += group.count();
    same->ns += group.duration_ns();
  }
  std::ranges::stable_sort(groups, std::ranges::greater(), &Nodes::ns);
  return groups;
}

bool HasManySlices(const pb::NodeProfile& profile) {
  uint64_t count = 0;
  for (const pb::NodeProfile::Group& group : profile.groups())
    count += HasFullSizeGradient(group.name()) ? group.count() : 0;
  return count >= kMinNodesOfLoop;
}

Nodes SlicingNodes(const std::vector<Nodes>& groups) {
  Nodes sum;
  for (const Nodes& group : groups) {
    if (!HasFullSizeGradient(group.name) || group.count < kMinNodesOfLoop) continue;
    if (sum.count == 0) sum = {group.name, group.line};
    sum.count += group.count;
    sum.ns += group.ns;
  }
  return sum;
}

bool IsLoopOfSlices(const RankView& view, const Nodes& slicing) {
  // On a GPU a node's time is that of its launches, and the gradients' size does not show in it.
  const double share_of_loop = view.rank.UsesGpu() ? kMinLoopShareOfBackward / 2 : kMinLoopShareOfBackward;
  return Share(slicing.ns, view.rank.node_profile->backward_ns()) >= share_of_loop;
}

const pb::NodeProfile::Group* OperatorThatLoops(const RankView& view, const Nodes& slicing) {
  const pb::NodeProfile::Group* costliest = nullptr;
  for (const pb::NodeProfile::Group& group : view.rank.node_profile->operators()) {
    if (view.stacks().LineToBlame(group.stack(), Blame::kInnermost) != slicing.line) continue;
    if (group.count() >= kMinNodesOfLoop / 2) return nullptr;
    if (costliest == nullptr || group.duration_ns() > costliest->duration_ns()) costliest = &group;
  }
  return slicing.line != nullptr ? costliest : nullptr;
}

}  // namespace stallwatch
