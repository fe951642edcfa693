// Sums the autograd nodes of a profiled step by type and line, and finds the loops of slices among them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// A line that makes this many nodes of one type is taken to be in a loop, since few models have so many
// layers.
inline constexpr uint64_t kMinNodesOfLoop = 64;

struct Nodes {
  std::string name;
  const pb::Frame* line = nullptr;
  uint64_t count = 0;
  uint64_t ns = 0;
};

// Returns the groups with the costliest first.
std::vector<Nodes> GroupNodes(const Stacks& stacks, const pb::NodeProfile& profile);

// Returns whether the profile has enough nodes that slice for a loop of them. This is quicker than grouping.
bool HasManySlices(const pb::NodeProfile& profile);

// Returns the costliest type and line among the nodes that slice, with the count and time of them all.
Nodes SlicingNodes(const std::vector<Nodes>& groups);

// The next two are for a rank that has a profile.

// Returns whether those nodes take so much of backward that removing them is the fix.
bool IsLoopOfSlices(const RankView& view, const Nodes& slicing);

// Returns the operator that slices by itself, as a recurrent layer does with a packed sequence. Returns null
// if the line calls operators about as often as it makes those nodes, so that the loop is in Python.
const pb::NodeProfile::Group* OperatorThatLoops(const RankView& view, const Nodes& slicing);

}  // namespace stallwatch
