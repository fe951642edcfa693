// Finds the products and convolutions that take far longer than this device needs for their shapes, and why.
//
// A call's yardstick is the longer of two times: its operations at a rate that the device's libraries reach,
// and its bytes at the memory's. Healthy calls of odd shapes can take several times that. So a call counts as
// slow at a small factor only where its arguments or its inner operators show a cause.
#pragma once

#include <optional>
#include <vector>

#include "collector/diagnose/finding.h"
#include "collector/ledger/step_work.h"

namespace stallwatch {

enum class SlowCause {
  kHalfOnHost,  // The processor has no instructions for the type.
  kLibraryOff,  // The job has switched cuDNN or oneDNN off.
  kIntegers,    // No library multiplies matrices of integers.
  kOddSize,     // Tensor cores need sizes that are multiples of 8.
  kFallback,    // The library has no kernel, and PyTorch's simple one runs.
  kUnknown,
};

// The times are those of a mean step.
struct SlowCalls {
  SlowCause cause = SlowCause::kUnknown;
  double ns = 0;
  double lost_ns = 0;
  double flops = 0;
  const StepCall* worst = nullptr;
};

// Returns an entry for each cause that every profile shows, with the most lost time first.
std::vector<SlowCalls> FindSlowCalls(const RankView& view, const StepWork& work);

// Sets the finding's line, and adds a note with the worst call and the rates.
void DescribeSlowCalls(Finding& finding, const RankView& view, const SlowCalls& slow);

}  // namespace stallwatch
