// The ledger charges every moment of some steps, once, to an account, a phase and a stack.
//
// The exact figures come first: a step gives the time of each phase, and the shim's counters give the waits
// within it. Samples only divide those totals. They split each kind of wait by stack, and the rest of the
// phase into math, overhead and Python. A total that has no sample stays in the ledger, without a stack. The
// entries therefore add up to the steps' time to the nanosecond, whatever was sampled.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "collector/ledger/accounts.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

struct LedgerEntry {
  Account account = Account::kUnknown;
  pb::Phase phase = pb::PHASE_OTHER;
  // For backward's own work, this is the stack that made the nodes. For the GIL, it is that of the thread
  // that had it.
  uint32_t stack = 0;
  uint64_t ns = 0;
  bool waits_for_gpu = false;
};

struct Ledger {
  // Adds `ns`, divided among `parts` in proportion to their own times. With none, `fallback` gets it all.
  void Spread(uint64_t ns, std::span<const LedgerEntry> parts, LedgerEntry fallback);

  uint64_t TotalNs() const;
  AccountTimes ByAccount() const;
  PhaseTimes ByPhase() const;

  std::vector<LedgerEntry> entries;
};

// Returns the ledger of some of the rank's steady steps, on whatever sets their pace. Kernels are timed
// only in steady steps, so for any other time, such as start-up, use ChargeHost in host_charges.h.
Ledger SteadyLedger(const RankView& view, const StepAggregate& steps);

}  // namespace stallwatch
