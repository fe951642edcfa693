// Pairs a rank with its timeline, which is all that a detector of one rank looks at.
#pragma once

#include "collector/timeline/timeline.h"

namespace stallwatch {

struct RankView {
  const Stacks& stacks() const { return timeline.stacks(); }
  const Thresholds& thresholds() const { return timeline.thresholds(); }
  const StepAggregate& window() const { return rank.history.window(); }

  const Timeline& timeline;
  const Rank& rank;
};

}  // namespace stallwatch
