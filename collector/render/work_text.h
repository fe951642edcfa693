// Words what a step computes, in the lines that the summary and the reports share.
#pragma once

#include <string>
#include <vector>

#include "collector/ledger/step_work.h"
#include "collector/render/ledger_text.h"

namespace stallwatch {

// Returns text such as "4 x int64[16, 1024]", or "" if no input was seen.
std::string DescribeInputs(const StepWork& work);

// Returns text such as "at least 55 TFLOP".
std::string DescribeOperations(const StepWork& work);

// "work": "4 x int64[16, 1024] a step, 159 samples/s; 124M parameters; 55 TFLOP a step"
// "rate": "138 TFLOP/s in bfloat16, 44% of this GPU's dense peak of 312 TFLOP/s"
// "most": "38% blocks.*.mlp (model.py:88), ..."
std::vector<LedgerLine> WorkLines(const RankView& view);

}  // namespace stallwatch
