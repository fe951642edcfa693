// Where a rank's time goes: by line, by operator and by kernel. Each list has the costliest first.
#pragma once

#include <string>
#include <vector>

#include "collector/render/run_data.h"

namespace stallwatch {

struct HotSpot {
  std::string name;
  // Of a line. `identity` stays the same when the line only moves within its file.
  std::string source;
  std::string identity;
  std::string activity;  // the phase, and what is waited for
  // For each step.
  double seconds = 0;
  double count = 0;
};

std::vector<HotSpot> HotLines(const RunData& run, const Rank& rank,
                              SampleKey::Source source = SampleKey::kSample);
std::vector<HotSpot> HotOperators(const RunData& run, const Rank& rank);
// Without kernel times, by their launches.
std::vector<HotSpot> HotKernels(const RunData& run, const Rank& rank);

}  // namespace stallwatch
