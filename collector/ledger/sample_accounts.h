// Decides to which accounts a sample of a thread that is not in a timed wait belongs.
//
// - In a launch, it is overhead. Validation may have no account of the GPU's own, so there it is math as far
//   as the launch waits in a full queue.
// - In an operator's kernel, it is math, or overhead if the line's operators are tiny.
// - In PyTorch, on the way to or from a kernel, it is overhead.
// - On another line that calls operators, it is overhead up to what their dispatch can cost, and then Python.
// - On a line that calls none, it is Python.
// - In the autograd engine, it is divided like the nodes of the profiled step, at the lines that made them.
//
// Under `inference_mode` a sample cannot tell whether it is in a kernel. It then is if its line calls
// operators.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "collector/ledger/ledger.h"
#include "collector/ledger/operator_lines.h"

namespace stallwatch {

class SampleAccounts {
 public:
  SampleAccounts(const RankView& view, const StepAggregate& aggregate);

  // Appends entries that add up to `ns`.
  void Charge(const SampleKey& key, uint64_t ns, std::vector<LedgerEntry>& entries) const;

  // Returns whether the thread is in backward, and runs no Python there.
  bool IsInEngine(const SampleKey& key) const;
  // Appends entries for `ns` in the engine. Returns false if there is no profile to divide it by.
  bool ChargeNodes(uint64_t ns, std::vector<LedgerEntry>& entries) const;

 private:
  struct LineSamples {
    uint64_t inside_ns = 0;
    uint64_t outside_ns = 0;
    // This is false once a sample shows the line in validation or a rollout. Those run it any number of
    // times, so a profiled step no longer says how much of its time is kernels.
    bool runs_only_in_steps = true;
  };

  bool IsDispatching(uint64_t stack) const;
  double ListReadingShare(const OperatorLine& line) const;
  double DispatchShare(const OperatorLine& line) const;

  const RankView& view_;
  uint64_t passes_;
  double blocked_share_in_validation_;
  OperatorLines lines_;
  absl::flat_hash_map<const OperatorLine*, LineSamples> samples_;
};

}  // namespace stallwatch
