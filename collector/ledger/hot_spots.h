// Lists where a rank's time goes: by line, by operator and by kernel. Unlike a finding, a hot spot passes no
// judgement, so these lists also cover time that no rule explains. Each list has the costliest entry first.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <string>
#include <vector>

#include "collector/timeline/timeline.h"

namespace stallwatch {

struct HotSpot {
  std::string name;
  std::string source;    // a line's text; empty for an operator or a kernel
  std::string identity;  // matches the entry between two runs, even if a line has moved within its file
  std::string activity;  // the phase, and what is waited for
  // Both figures are for one mean step.
  double seconds = 0;
  double count = 0;
};

// Sums a profiler trace's operators, or else the operators and autograd nodes of the steps that were
// profiled. The timeline keeps only the latest profile, so whoever reads a trace adds each one here.
struct OperatorTotals {
  void Add(const pb::NodeProfile& profile);

  absl::btree_map<std::string, Weight> by_name;
  uint64_t profiles = 0;
};

// `source` chooses between the samples of the stepping thread and those of its loader's workers.
std::vector<HotSpot> HotLines(const Timeline& timeline, const Rank& rank,
                              SampleKey::Source source = SampleKey::kSample);
// Validation is shared out over all the steps of the run.
std::vector<HotSpot> HotValidationLines(const Timeline& timeline, const Rank& rank);
std::vector<HotSpot> HotOperators(const Timeline& timeline, const Rank& rank,
                                  const OperatorTotals& operators);
// Without kernel times, the kernels are ordered by how often they were launched.
std::vector<HotSpot> HotKernels(const Timeline& timeline, const Rank& rank);

}  // namespace stallwatch
