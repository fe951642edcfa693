#include "collector/timeline/memory_history.h"

#include <algorithm>

#include "collector/base/numbers.h"
#include "collector/base/text.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxPools = 65;
constexpr size_t kMaxMoments = 128;
constexpr size_t kMaxPiles = 16;
// A pile of small tensors may hold graphs, so each of its blocks counts as this much in choosing the largest.
constexpr uint64_t kMinWorthOfBlock = 16 << 10;

template <typename Message>
MemoryDevice DeviceOf(const Message& message) {
  return message.has_device() ? MemoryDevice(message.device()) : std::nullopt;
}

// The shim writes less than this. A damaged trace can have any amount.
constexpr int kMaxItemsOfRecord = 256;
constexpr size_t kLongestModuleName = 128;

template <typename Items>
void KeepFirst(Items& items, int count) {
  if (items.size() > count) items = Items(items.begin(), items.begin() + count);
}

pb::Memory WithinLimits(pb::Memory table) {
  KeepFirst(*table.mutable_holders(), kMaxItemsOfRecord);
  for (pb::Memory::Holder& holder : *table.mutable_holders()) {
    holder.set_module(Shorten(holder.module(), kLongestModuleName));
    holder.set_module_type(Shorten(holder.module_type(), kLongestModuleName));
  }
  return table;
}

pb::MemoryCurve WithinLimits(pb::MemoryCurve curve) {
  KeepFirst(*curve.mutable_points(), kMaxItemsOfRecord);
  for (pb::MemoryCurve::Point& point : *curve.mutable_points()) {
    KeepFirst(*point.mutable_fresh_kib(), pb::Memory::Origin_ARRAYSIZE);
    KeepFirst(*point.mutable_earlier_kib(), pb::Memory::Origin_ARRAYSIZE);
  }
  return curve;
}

MemoryMoment MomentOf(const pb::Memory& table, uint64_t step, const Stacks& stacks) {
  MemoryMoment moment{.step = step};
  moment.kinds[HolderKind::kUnlisted] = table.unlisted_bytes();
  absl::btree_map<uint64_t, Pile> by_stack;
  // Where a model is called again and again and nothing goes backward, one graph holds all the batches.
  constexpr uint32_t kMinCallsOfEndlessGraph = 4;
  const bool has_endless_graph = !table.has_gone_backward() && table.model_calls() >= kMinCallsOfEndlessGraph;
  for (HolderPart& part : SplitByKind(stacks, table)) {
    if (has_endless_graph && part.kind == HolderKind::kActivations) part.earlier_bytes = part.bytes;
    moment.kinds[part.kind] += part.bytes;
    moment.earlier_bytes += part.earlier_bytes;
    if (part.earlier_bytes == 0) continue;
    const uint64_t stack = part.holder->stack();
    Pile& pile = by_stack.try_emplace(stack, Pile{stack, part.kind}).first->second;
    pile.bytes += part.earlier_bytes;
    pile.blocks += part.blocks;
  }
  std::vector<Pile> piles;
  for (const auto& [stack, pile] : by_stack) piles.push_back(pile);
  std::ranges::stable_sort(piles, std::greater(), [](const Pile& pile) {
    return std::max(pile.bytes, pile.blocks * kMinWorthOfBlock);
  });
  moment.piles.assign(piles.begin(),
                      piles.begin() + static_cast<ptrdiff_t>(std::min(piles.size(), kMaxPiles)));
  return moment;
}

// A step keeps only its highest moment. Past the limit, the moment goes whose neighbours are nearest in
// steps.
void AddMoment(std::vector<MemoryMoment>& moments, MemoryMoment moment) {
  if (!moments.empty() && moments.back().step == moment.step) {
    if (moment.kinds.Total() >= moments.back().kinds.Total()) moments.back() = std::move(moment);
    return;
  }
  moments.push_back(std::move(moment));
  if (moments.size() <= kMaxMoments) return;
  const auto span = [](auto place) { return place[1].step - place[-1].step; };
  auto least = moments.begin() + 1;
  for (auto place = least; place + 1 != moments.end(); ++place) {
    if (span(place) < span(least)) least = place;
  }
  moments.erase(least);
}

// A step that ends a rest has many blocks without a line. If the earlier peak accounts for more of it, that
// one's holders are kept, and the difference counts as unlisted.
void RaisePeak(MemoryTable& peak, const MemoryTable& table) {
  if (table.bytes < peak.bytes) return;
  const uint64_t unlisted_bytes = peak.record.unlisted_bytes() + (table.bytes - peak.bytes);
  if (table.record.unlisted_bytes() <= unlisted_bytes + kMebibyte) {
    peak = table;
    return;
  }
  peak.record.set_unlisted_bytes(unlisted_bytes);
  peak.record.set_reserved_bytes(table.record.reserved_bytes());
  peak.step = table.step;
  peak.bytes = table.bytes;
}

uint64_t HighestKib(const pb::MemoryCurve& curve) {
  uint64_t highest = 0;
  for (const pb::MemoryCurve::Point& point : curve.points()) {
    const uint64_t fresh = std::accumulate(point.fresh_kib().begin(), point.fresh_kib().end(), uint64_t{0});
    highest =
        std::max(highest, std::accumulate(point.earlier_kib().begin(), point.earlier_kib().end(), fresh));
  }
  return highest;
}

}  // namespace

void MemoryHistory::AddTable(const pb::Memory& record, uint64_t step, const Stacks& stacks) {
  const pb::Memory table = WithinLimits(record);
  if (pools_.size() == kMaxPools && !pools_.contains(DeviceOf(table))) return;
  PoolHistory& pool = pools_[DeviceOf(table)];
  MemoryMoment moment = MomentOf(table, step, stacks);
  pool.latest = {table, step, moment.kinds.Total()};
  RaisePeak(pool.peak, pool.latest);
  if (table.has_failure()) {
    pool.failure = pool.latest;
    ++pool.failures;
    if (table.has_device()) last_failed_gpu_ = table.device();
  }
  AddMoment(pool.moments, std::move(moment));
}

void MemoryHistory::AddWorkersTable(const pb::Memory& table) {
  if (!table.has_device()) workers_table_ = WithinLimits(table);
}

void MemoryHistory::AddCurve(const pb::MemoryCurve& curve) {
  if (pools_.size() == kMaxPools && !pools_.contains(DeviceOf(curve))) return;
  // Of two that are about as high, the later has less of the job's set-up in it.
  constexpr double kMinShareOfEarlier = 0.9;
  pb::MemoryCurve& known = pools_[DeviceOf(curve)].curve;
  if (HighestKib(curve) >= kMinShareOfEarlier * HighestKib(known)) known = WithinLimits(curve);
}

uint64_t MemoryHistory::LatestHostTensorBytes() const {
  const PoolHistory* const host = Find(std::nullopt);
  return host != nullptr ? host->latest.bytes : 0;
}

void MemoryHistory::AddPulse(const pb::Pulse& pulse) {
  // The last pulse of a process that has died finds nothing.
  if (pulse.memory_mib() == 0) return;
  HostMemory now{.own_bytes = pulse.memory_mib() * kMebibyte,
                 .workers_bytes = pulse.worker_memory_mib() * kMebibyte,
                 .room_bytes = pulse.available_mib() * kMebibyte,
                 .tensor_bytes = LatestHostTensorBytes()};
  if (pulse.limited_by_cgroup()) now.whose_limit = "the cgroup's";
  if (pulse.has_allowed_mib() && pulse.allowed_mib() < pulse.available_mib()) {
    now.room_bytes = pulse.allowed_mib() * kMebibyte;
    now.whose_limit = "the process's";
  }
  last_fall_of_room_ = SaturatingSub(host_latest_.room_bytes, now.room_bytes);
  host_latest_ = now;
  if (now.used_bytes() >= host_peak_.used_bytes()) host_peak_ = now;
}

bool MemoryHistory::HostWasRunningOut() const {
  constexpr double kShareThatIsNearlyNone = 0.05;
  // A trace that is cut off can lack the time of this many pulses.
  constexpr uint64_t kPulsesThatMayBeLost = 2;
  const uint64_t taken_since = SaturatingSub(LatestHostTensorBytes(), host_latest_.tensor_bytes);
  const uint64_t room =
      SaturatingSub(host_latest_.room_bytes, taken_since + kPulsesThatMayBeLost * last_fall_of_room_);
  return host_latest_.own_bytes > 0 && Share(room, host_latest_.limit_bytes()) <= kShareThatIsNearlyNone;
}

// NVML and the allocator are read at different times, so they are compared only while neither changes.
void MemoryHistory::AddGpuState(const pb::GpuState& state, const pb::GpuDevice& device) {
  const PoolHistory* const pool = Find(device.index());
  if (pool == nullptr || !state.has_free_mib()) return;
  GpuReading& reading = gpu_readings_[device.index()];
  const uint64_t reserved_bytes = pool->latest.record.reserved_bytes();
  const uint64_t used_bytes = SaturatingSub(device.memory_mib(), state.free_mib()) * kMebibyte;
  if (reading.free_mib == state.free_mib() && reading.reserved_bytes == reserved_bytes &&
      used_bytes >= reserved_bytes)
    reading.bytes_beside_allocator = used_bytes - reserved_bytes;
  reading.free_mib = state.free_mib();
  reading.reserved_bytes = reserved_bytes;
}

std::optional<uint64_t> MemoryHistory::BytesBesideAllocator(uint32_t device) const {
  const auto found = gpu_readings_.find(device);
  return found != gpu_readings_.end() ? found->second.bytes_beside_allocator : std::nullopt;
}

void MemoryHistory::ForgetMoments() {
  for (auto& [device, pool] : pools_) {
    if (pool.moments.empty()) continue;
    pool.moments.erase(pool.moments.begin(), pool.moments.end() - 1);
    pool.moments.front().step = 1;
  }
}

const PoolHistory* MemoryHistory::Find(MemoryDevice device) const {
  const auto found = pools_.find(device);
  return found != pools_.end() && !found->second.moments.empty() ? &found->second : nullptr;
}

}  // namespace stallwatch
