// Words a rank's ledger in the few lines that the summary and the reports begin with.
#pragma once

#include <string>
#include <vector>

#include "collector/ledger/run_ledger.h"

namespace stallwatch {

// Returns text such as "50 ms: data 2%, forward 30%, ...", for the mean of `steps` steps.
std::string SplitText(const PhaseTimes& times, uint64_t steps);
// Does the same on whatever sets the pace of `steps`, and says so if a GPU's phases are unknown.
std::string PacedSplitText(const Rank& rank, const StepAggregate& steps);

// Returns text such as "the GPU sets the pace", or "" if that is unknown or is simply the host.
std::string PaceSetterText(const Rank& rank, const RunLedger& ledger);

struct LedgerLine {
  std::string label;
  std::string text;  // This is empty if there is nothing to go by.
};

// "run": "steps 88%, validation 9%, start-up 3%; an epoch takes 12 min"
LedgerLine RunLine(const Rank& rank, const RunLedger& ledger);
// "step": "402 ms: data 0%, forward 31%, ..."
LedgerLine StepLine(const Rank& rank, const RunLedger& ledger);
// "time": "math 91%, overhead 5%, python 2%"
LedgerLine AccountsLine(const RunLedger& ledger);

}  // namespace stallwatch
