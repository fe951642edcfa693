#include "collector/ledger/run_ledger.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <tuple>

#include "collector/ledger/host_charges.h"
#include "collector/timeline/gpu_time.h"

namespace stallwatch {
namespace {

// What even the last rank to arrive waits for is the link.
Ledger WithLink(const Ledger& ledger, const Rank& rank, const std::optional<PeerWindow>& peers) {
  const std::optional<double> for_peer_ns = peers ? peers->PeerWaitNs(rank) : std::nullopt;
  if (!for_peer_ns || !peers->has_all_ranks) return ledger;
  const double link_share = Share(peers->exposed_ns, peers->exposed_ns + *for_peer_ns);
  Ledger divided;
  for (const LedgerEntry& entry : ledger.entries) {
    const uint64_t link_ns =
        entry.account == Account::kPeer ? std::min(entry.ns, ClampToU64(link_share * entry.ns)) : 0;
    divided.Spread(link_ns, {}, {Account::kLink, entry.phase, entry.stack});
    divided.Spread(entry.ns - link_ns, {}, entry);
  }
  return divided;
}

}  // namespace

std::string_view PaceName(PaceSetter pace) {
  constexpr std::string_view kNames[] = {"gpu", "host", "data", "peer", "link"};
  return kNames[static_cast<int>(pace)];
}

RunLedger::RunLedger(const RankView& view, const std::optional<PeerWindow>& peers)
    : view_(view),
      start_up_(ChargeHost(view, view.rank.history.start_up())),
      steady_(WithLink(SteadyLedger(view, view.rank.history.steady()), view.rank, peers)),
      unsteady_(ChargeHost(view, view.rank.history.unsteady())) {}

std::vector<LedgerRow> RunLedger::Rows() const {
  // All frames lie in one array, so the order of their addresses is the same in every run.
  absl::btree_map<std::tuple<Account, pb::Phase, bool, const pb::Frame*>, uint64_t> sums;
  for (const Ledger* part : {&start_up_, &steady_, &unsteady_}) {
    for (const LedgerEntry& entry : part->entries)
      sums[{entry.account, entry.phase, part == &start_up_, view_.stacks().LineToBlame(entry.stack)}] +=
          entry.ns;
  }
  std::vector<LedgerRow> rows;
  for (const auto& [key, ns] : sums) {
    const auto& [account, phase, is_start_up, line] = key;
    rows.push_back({account, phase, is_start_up, line, ns});
  }
  std::ranges::stable_sort(rows, std::ranges::greater(), &LedgerRow::ns);
  return rows;
}

AccountTimes RunLedger::StepAccounts() const {
  AccountTimes times;
  for (const LedgerEntry& entry : steady_.entries)
    times[entry.account] += IsTraining(entry.phase) ? entry.ns : 0;
  return times;
}

std::optional<PaceSetter> RunLedger::Pace() const {
  const AccountTimes times = StepAccounts();
  const bool on_gpu = view_.rank.UsesGpu();
  const uint64_t gpu_ns = on_gpu ? times[Account::kMath] : 0;
  // On a GPU, time that was not seen may be either side's.
  const uint64_t unknown_ns = on_gpu ? times[Account::kUnknown] : 0;
  const uint64_t data_ns = times[Account::kData];
  const uint64_t host_ns = view_.rank.history.steady().TrainingNs() - gpu_ns - unknown_ns - data_ns -
                           times[Account::kPeer] - times[Account::kLink];
  const std::array by_setter = {gpu_ns, host_ns, data_ns, times[Account::kPeer], times[Account::kLink]};
  const auto* const most = std::ranges::max_element(by_setter);
  if (*most <= unknown_ns) return std::nullopt;
  return static_cast<PaceSetter>(most - by_setter.begin());
}

std::optional<PhaseTimes> RunLedger::Split() const {
  const std::optional<PaceSetter> pace = Pace();
  // Without kernel times, the GPU's work shows only in the phase that waits for it.
  if (!pace || (pace == PaceSetter::kGpu && CurrentTimes(view_).span_ns == 0)) return std::nullopt;
  return steady_.ByPhase();
}

}  // namespace stallwatch
