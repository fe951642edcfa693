#include "collector/ledger/ledger.h"

#include <algorithm>

#include "collector/ledger/gpu_charges.h"
#include "collector/ledger/host_charges.h"
#include "collector/timeline/gpu_load.h"

namespace stallwatch {

std::array<Account, kAccountCount> AccountTimes::Ranked() const {
  std::array<Account, kAccountCount> accounts{};
  for (size_t index = 0; index < kAccountCount; ++index) accounts[index] = static_cast<Account>(index);
  std::ranges::stable_sort(accounts, std::ranges::greater(),
                           [&](Account account) { return (*this)[account]; });
  return accounts;
}

// Rounding the running sum, and not each part, leaves no remainder.
void Ledger::Spread(uint64_t ns, std::span<const LedgerEntry> parts, LedgerEntry fallback) {
  double all = 0;
  for (const LedgerEntry& part : parts) all += static_cast<double>(part.ns);
  double so_far = 0;
  uint64_t given_ns = 0;
  for (LedgerEntry part : parts) {
    if (part.ns == 0) continue;
    so_far += static_cast<double>(part.ns);
    const uint64_t due_ns = so_far >= all ? ns : std::clamp(ClampToU64(so_far / all * ns), given_ns, ns);
    part.ns = due_ns - given_ns;
    given_ns = due_ns;
    if (part.ns > 0) entries.push_back(part);
  }
  fallback.ns = ns - given_ns;
  if (fallback.ns > 0) entries.push_back(fallback);
}

uint64_t Ledger::TotalNs() const { return Total(ByPhase()); }

AccountTimes Ledger::ByAccount() const {
  AccountTimes times;
  for (const LedgerEntry& entry : entries) times[entry.account] += entry.ns;
  return times;
}

PhaseTimes Ledger::ByPhase() const {
  PhaseTimes times{};
  for (const LedgerEntry& entry : entries) times[entry.phase] += entry.ns;
  return times;
}

Ledger SteadyLedger(const RankView& view, const StepAggregate& steps) {
  Ledger host;
  if (steps.samples.empty() && view.rank.history.keeps_recent_only()) {
    // A server keeps only the latest samples, and they stand for the earlier ones.
    StepAggregate sampled = steps;
    sampled.samples = view.window().samples;
    host = ChargeHost(view, sampled);
  } else {
    host = ChargeHost(view, steps);
  }
  if (!view.rank.UsesGpu()) return host;
  const GpuLoad load = MeasureGpuLoad(view.rank, steps);
  return load.source == GpuLoad::kWaits ? ChargeUntimedGpu(host, steps)
                                        : ChargeGpuLoad(view, steps, host, load);
}

}  // namespace stallwatch
