// The ledger of a rank's whole run, and the figures that summaries and reports take from it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "collector/ledger/ledger.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/peer_window.h"

namespace stallwatch {

// What a steady step waits for most. Users' scripts read the names in the JSON report.
enum class PaceSetter { kGpu, kHost, kData, kPeer, kLink };
std::string_view PaceName(PaceSetter pace);

// The ledger and the load are of the same steady steps. Returns nothing if too much of their time was not
// seen.
std::optional<PaceSetter> PaceOf(const Rank& rank, const StepAggregate& steps, const Ledger& ledger,
                                 const GpuLoad& load);

// A row sums the entries of one account, phase and line.
struct LedgerRow {
  Account account = Account::kUnknown;
  pb::Phase phase = pb::PHASE_OTHER;
  bool is_start_up = false;
  const pb::Frame* line = nullptr;
  uint64_t ns = 0;
};

class RunLedger {
 public:
  // With `peers`, the waits for other ranks are divided into those for a late rank and those for the link.
  RunLedger(const RankView& view, const std::optional<PeerWindow>& peers);

  const Ledger& steady() const { return steady_; }
  const Ledger& start_up() const { return start_up_; }
  const Ledger& unsteady() const { return unsteady_; }
  // This is of the steady steps, and is empty without a GPU.
  const GpuLoad& gpu_load() const { return load_; }
  // This is the rank's wall time, from its import of PyTorch on.
  uint64_t TotalNs() const { return start_up_.TotalNs() + steady_.TotalNs() + unsteady_.TotalNs(); }
  // The rows add up to TotalNs, and those with the most time come first.
  std::vector<LedgerRow> Rows() const;
  // These three are of the steady steps without validation. The first two return nothing if that cannot be
  // told.
  std::optional<PaceSetter> Pace() const;
  std::optional<PhaseTimes> Split() const;
  AccountTimes StepAccounts() const;

 private:
  void ChargeLateWaitsToSteps();

  RankView view_;
  GpuLoad load_;
  Ledger start_up_;
  Ledger steady_;
  Ledger unsteady_;
};

}  // namespace stallwatch
