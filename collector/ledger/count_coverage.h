// Says how much of a step's arithmetic its count of operations is likely to cover.
#pragma once

#include "collector/ledger/step_work.h"

namespace stallwatch {

enum class Coverage {
  kWhole,
  kMuch,    // The count is a lower bound.
  kLittle,  // Even a lower bound would mislead.
};

Coverage CoverageOfCount(const Rank& rank, const StepWork& work);

}  // namespace stallwatch
