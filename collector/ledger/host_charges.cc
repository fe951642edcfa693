#include "collector/ledger/host_charges.h"

#include <algorithm>
#include <tuple>

#include "collector/ledger/sample_accounts.h"
#include "collector/timeline/silence.h"

namespace stallwatch {
namespace {

// A wait is counted once it has ended. If samples show far more of a kind than was counted, one has yet to
// end.
constexpr uint64_t kMinUncountedWaitNs = 500 * kMillisecond;

struct KeyedTime {
  SampleKey key;
  uint64_t ns;
};

uint64_t SumOf(std::span<const LedgerEntry> entries) {
  uint64_t ns = 0;
  for (const LedgerEntry& entry : entries) ns += entry.ns;
  return ns;
}

class HostCharger {
 public:
  HostCharger(const RankView& view, const StepAggregate& aggregate)
      : view_(view), aggregate_(aggregate), accounts_(view, aggregate) {
    for (const auto& [key, weight] : aggregate.samples) {
      if (key.source != SampleKey::kWorkerSample && weight.ns > 0)
        by_phase_[KnownPhase(key.phase)].push_back({key, weight.ns});
    }
    // A hash map's order differs between a live run and its replay, and rounding depends on the order.
    for (std::vector<KeyedTime>& times : by_phase_) {
      std::ranges::sort(times, {}, [](const KeyedTime& time) {
        return std::tuple(time.key.stack, time.key.source, time.key.wait, time.key.state,
                          time.key.in_operator);
      });
    }
  }

  Ledger Run() {
    PhaseTimes rest_ns{};
    for (const pb::Phase phase : kPhases) rest_ns[phase] = ChargeWaits(phase);
    // The kernel says for how long the thread had no core, but not in which phase.
    const double queued_ns =
        Share(aggregate_.usage.run_queue_ns, aggregate_.usage.wall_ns) * Total(aggregate_.phase_ns);
    const double queued_share = std::min(1.0, Share(queued_ns, Total(rest_ns)));
    for (const pb::Phase phase : kPhases) {
      const uint64_t core_ns = std::min(rest_ns[phase], ClampToU64(queued_share * rest_ns[phase]));
      ledger_.Spread(core_ns, {}, {Account::kCore, phase});
      ChargeRest(phase, rest_ns[phase] - core_ns);
    }
    for (LedgerEntry& entry : ledger_.entries) entry.account = FinalAccount(entry);
    return std::move(ledger_);
  }

 private:
  // On a GPU, backward runs on a thread of PyTorch's, and the stepping thread's wait for it is no contention.
  bool IsTimed(int kind, pb::Phase phase) const {
    if (kind == pb::WAIT_NONE || kind == pb::WAIT_LAUNCH || !pb::WaitKind_IsValid(kind)) return false;
    return kind != pb::WAIT_LOCK || phase != pb::PHASE_BACKWARD || !view_.rank.UsesGpu();
  }

  LedgerEntry WaitEntry(int kind, pb::Phase phase, uint32_t stack, uint64_t ns) const {
    return {AccountOfWait(kind), phase, stack, ns, kind == pb::WAIT_GPU};
  }

  std::vector<LedgerEntry> WaitsSeenBy(SampleKey::Source source, int kind, pb::Phase phase) const {
    std::vector<LedgerEntry> parts;
    for (const auto& [key, ns] : by_phase_[phase]) {
      if (key.source == source && key.wait == kind) parts.push_back(WaitEntry(kind, phase, key.stack, ns));
    }
    return parts;
  }

  // The shim's records of long waits are exact, but miss the short ones, which samples see.
  std::vector<LedgerEntry> PlacesOfWait(int kind, pb::Phase phase, uint64_t ns) const {
    if (kind == pb::WAIT_GIL) {
      std::vector<LedgerEntry> holders = WaitsSeenBy(SampleKey::kGilHolder, kind, phase);
      if (!holders.empty()) return holders;
    }
    std::vector<LedgerEntry> recorded = WaitsSeenBy(SampleKey::kWait, kind, phase);
    std::vector<LedgerEntry> sampled = WaitsSeenBy(SampleKey::kSample, kind, phase);
    return SumOf(recorded) >= ns / 2 || sampled.empty() ? recorded : sampled;
  }

  // Returns the part of the phase that was no counted wait.
  uint64_t ChargeWaits(pb::Phase phase) {
    uint64_t rest_ns = aggregate_.phase_ns[phase];
    for (int kind = 0; kind < pb::WaitKind_ARRAYSIZE; ++kind) {
      const uint64_t ns = IsTimed(kind, phase) ? std::min(rest_ns, aggregate_.Count(kind, phase)) : 0;
      if (ns == 0) continue;
      rest_ns -= ns;
      ledger_.Spread(ns, PlacesOfWait(kind, phase, ns), WaitEntry(kind, phase, 0, 0));
    }
    return rest_ns;
  }

  void AddUncountedWaits(pb::Phase phase, std::vector<LedgerEntry>& parts) const {
    for (int kind = 0; kind < pb::WaitKind_ARRAYSIZE; ++kind) {
      if (!IsTimed(kind, phase)) continue;
      const std::vector<LedgerEntry> sampled = WaitsSeenBy(SampleKey::kSample, kind, phase);
      const uint64_t counted_ns = aggregate_.Count(kind, phase);
      // The waits of the thread that runs backward on a GPU are sampled, and never counted.
      const bool is_never_counted = counted_ns == 0 && !IsTimed(pb::WAIT_LOCK, phase);
      // Counts come with boundaries, so the waits after the last one have none, however short they are.
      const uint64_t least_ns = &aggregate_ == &view_.rank.history.unsteady() ? 0 : kMinUncountedWaitNs;
      if (!is_never_counted && SumOf(sampled) < 2 * counted_ns + least_ns) continue;
      Ledger uncounted;
      uncounted.Spread(SumOf(sampled) - counted_ns, sampled, {});
      parts.insert(parts.end(), uncounted.entries.begin(), uncounted.entries.end());
    }
  }

  void ChargeRest(pb::Phase phase, uint64_t rest_ns) {
    if (rest_ns == 0) return;
    std::vector<LedgerEntry> parts;
    std::vector<LedgerEntry> in_engine;
    for (const auto& [key, ns] : by_phase_[phase]) {
      if (key.source != SampleKey::kSample || IsTimed(key.wait, phase)) continue;
      accounts_.Charge(key, ns, accounts_.IsInEngine(key) ? in_engine : parts);
    }
    if (in_engine.empty() || !accounts_.ChargeNodes(SumOf(in_engine), parts))
      parts.insert(parts.end(), in_engine.begin(), in_engine.end());
    AddUncountedWaits(phase, parts);
    ledger_.Spread(rest_ns, parts, {Account::kUnknown, phase});
  }

  // However a batch is made or code is compiled, the job waits for it. Only causes from outside stay apart.
  Account FinalAccount(const LedgerEntry& entry) const {
    if (entry.account == Account::kGc || entry.account == Account::kPeer || entry.waits_for_gpu)
      return entry.account;
    // The request may be on its way, or another thread may be working on it.
    if (view_.rank.history.runs_inference() && AwaitsRequest(view_.stacks().Activities(entry.stack)))
      return Account::kUnknown;
    if (entry.phase == pb::PHASE_COMPILE) return Account::kCompile;
    const bool loads_for_validation =
        entry.phase == pb::PHASE_EVAL && (view_.stacks().Activities(entry.stack) & kLoading) != 0;
    const bool is_from_outside = entry.account == Account::kCore || entry.account == Account::kGil;
    return (entry.phase == pb::PHASE_DATA || loads_for_validation) && !is_from_outside ? Account::kData
                                                                                       : entry.account;
  }

  const RankView& view_;
  const StepAggregate& aggregate_;
  SampleAccounts accounts_;
  std::array<std::vector<KeyedTime>, kPhaseCount> by_phase_;
  Ledger ledger_;
};

}  // namespace

Account AccountOfWait(int kind) {
  switch (kind) {
    case pb::WAIT_LOCK:
      return Account::kLock;
    case pb::WAIT_SLEEP:
      return Account::kSleep;
    case pb::WAIT_GIL:
      return Account::kGil;
    case pb::WAIT_GC:
      return Account::kGc;
    case pb::WAIT_GPU:
      return Account::kMath;
    case pb::WAIT_GPU_MEMORY:
      return Account::kOverhead;
    case pb::WAIT_NCCL:
    case pb::WAIT_COLLECTIVE:
      return Account::kPeer;
    default:
      return Account::kIo;
  }
}

Account AccountOfSample(const SampleKey& key) {
  return key.IsInWait() ? AccountOfWait(key.wait) : Account::kPython;
}

Ledger ChargeHost(const RankView& view, const StepAggregate& aggregate) {
  return HostCharger(view, aggregate).Run();
}

}  // namespace stallwatch
