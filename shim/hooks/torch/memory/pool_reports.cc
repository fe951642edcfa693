#include "shim/hooks/torch/memory/pool_reports.h"

#include <algorithm>

#include "shim/core/handlers.h"
#include "shim/core/thread.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/torch/constructions.h"
#include "shim/hooks/torch/inference_threads.h"
#include "shim/hooks/torch/memory/listed_blocks.h"
#include "shim/hooks/torch/memory/module_names.h"
#include "shim/hooks/torch/memory/pools.h"
#include "shim/hooks/torch/spin_lock.h"

namespace stallwatch::shim {
namespace {

// The run's peak and a failure are shown by line. The other records only have to show who grows.
constexpr size_t kHoldersOfFullReport = 192;
constexpr size_t kHoldersOfBriefReport = 24;
// A figure has changed once it differs by one part in this many.
constexpr uint64_t kPartThatIsChange = 100;
constexpr uint64_t kMinChange = 256 << 10;
// A rise is steep once it exceeds the highest peak that was written by one part in this many.
constexpr uint64_t kPartThatIsSteep = 16;
constexpr uint64_t kMinSteepRise = 16 << 20;
// Memory that keeps changing must not fill the trace, so reports come more rarely as their holders add up.
constexpr uint64_t kMinReportInterval = 250 * kMillisecond;
constexpr uint64_t kMaxReportInterval = 30 * kSecond;
constexpr uint64_t kIntervalForEachHolder = 500 * kMicrosecond;
// The first update allocates the optimizer's state, so only a later batch is like the rest.
constexpr uint32_t kBatchesWithCurve = 3;

// The figures of a pool's last record.
struct Reported {
  uint64_t bytes;
  uint64_t earlier_bytes;
  uint64_t reserved_bytes;
  uint64_t small_blocks;
  uint64_t highest_bytes;
};

struct Reports {
  uint64_t holders_written;
  uint32_t curves;
  uint64_t highest_at_curve;
  uint64_t last_failure;
  Reported of_pools[kPoolCount];
  uint64_t lasting_bytes[kPoolCount];  // This is what each pool has held between two batches.
};

constinit Reports reports = {};
constinit uint64_t next_report_ns = 0;  // This is outside `reports`, since every step reads it.
constinit uint16_t holder_order[HolderBook::kMaxHolders] = {};
constinit HolderRecord holder_records[kHoldersOfFullReport + kMemoryOrigins] = {};

// With several optimizers, as in a GAN, one model's graph may wait for its backward pass through another's
// update.
uint64_t EarlierBytes(const Holder& holder, const Amount& amount) {
  const bool may_await_backward = holder.key().origin == wire::MemoryOrigin::kWithGrad &&
                                  optimizers_made.load(std::memory_order_relaxed) > 1;
  return amount.bytes - amount.fresh_bytes - (may_await_backward ? amount.recent_bytes : 0);
}

HolderRecord DescribeHolder(const Holder& holder, const PeakMark& peak) {
  const Amount amount = holder.At(peak);
  const ModuleName* const name = holder.key().module != 0 ? &NameOfModule(holder.key().module) : nullptr;
  return {.origin = holder.key().origin,
          .goes_backward = holder.goes_backward(),
          .stack = holder.key().stack,
          .module = name != nullptr ? name->path : nullptr,
          .module_type = name != nullptr ? name->type : nullptr,
          .bytes = amount.bytes,
          .blocks = amount.blocks,
          .earlier_bytes = EarlierBytes(holder, amount)};
}

// Adds the largest holders to the record, and one for each origin that has the rest.
void AddHolders(MemoryRecord& record, uint8_t pool, size_t max_count) {
  const PeakMark& peak = pools[pool].peak.mark;
  const std::span<const Holder> all = holders.all();
  size_t count = 0;
  for (const Holder& holder : all) {
    if (holder.key().pool == pool && holder.At(peak).blocks > 0) holder_order[count++] = &holder - all.data();
  }
  size_t kept = std::min(count, max_count);
  // Small blocks are listed for the sake of their line, so each counts as one of the least listed size.
  const auto weight = [&](uint16_t index) {
    const Amount amount = all[index].At(peak);
    return std::max<uint64_t>(amount.bytes, amount.blocks * kMinListedBytes);
  };
  std::ranges::partial_sort(holder_order, holder_order + kept, holder_order + count, std::greater(), weight);
  HolderRecord rest[kMemoryOrigins] = {};
  for (size_t place = 0; place < count; ++place) {
    const HolderRecord holder = DescribeHolder(all[holder_order[place]], peak);
    if (place < kept) {
      holder_records[place] = holder;
      continue;
    }
    HolderRecord& sum = rest[static_cast<size_t>(holder.origin)];
    sum = {.origin = holder.origin,
           .goes_backward = sum.goes_backward || holder.goes_backward,
           .bytes = sum.bytes + holder.bytes,
           .blocks = sum.blocks + holder.blocks,
           .earlier_bytes = sum.earlier_bytes + holder.earlier_bytes};
  }
  record.merged_holders = count - kept;
  for (const HolderRecord& sum : rest) {
    if (sum.blocks > 0) holder_records[kept++] = sum;
  }
  record.holders = {holder_records, kept};
}

uint64_t EarlierBytesAtPeak(uint8_t pool) {
  uint64_t bytes = 0;
  for (const Holder& holder : holders.all()) {
    const Amount amount = holder.key().pool == pool ? holder.At(pools[pool].peak.mark) : Amount();
    bytes += EarlierBytes(holder, amount);
  }
  return bytes;
}

uint64_t PeakBytes(uint8_t pool) { return pools[pool].peak_bytes.get(); }
uint64_t SmallBlocks(uint8_t pool) { return pools[pool].listed_small_blocks.get(); }
bool ExceedsAllReports(uint8_t pool) { return PeakBytes(pool) > reports.of_pools[pool].highest_bytes; }

// Returns false if the ring had no room.
STALLWATCH_COLD bool WritePeak(uint8_t pool, const FailureRecord* failure = nullptr) {
  const Recording recording;
  if (!recording) return false;
  const PoolPeak& peak = pools[pool].peak;
  Reported& reported = reports.of_pools[pool];
  MemoryRecord record{.device = DeviceOfPool(pool),
                      .unlisted_bytes = peak.unlisted_bytes,
                      .unlisted_blocks = peak.unlisted_blocks,
                      .reserved_bytes = peak.reserved_bytes,
                      .origin = peak.origin,
                      .failure = failure,
                      .refused_blocks = pools[pool].refused_blocks,
                      .model_calls = peak.model_calls,
                      .has_optimizer = optimizers_made.load(std::memory_order_relaxed) > 0,
                      .has_updated = stage.has_updated(),
                      .has_gone_backward = HasTrained()};
  const bool is_full = failure != nullptr || PeakBytes(pool) >= reported.highest_bytes;
  AddHolders(record, pool, is_full ? kHoldersOfFullReport : kHoldersOfBriefReport);
  if (!WriteMemory(recording.Write(), record)) return false;
  reports.holders_written += record.holders.size();
  reported = {PeakBytes(pool), EarlierBytesAtPeak(pool), peak.reserved_bytes, SmallBlocks(pool),
              std::max(reported.highest_bytes, PeakBytes(pool))};
  return true;
}

bool HasChanged(uint8_t pool) {
  const auto differs = [](uint64_t now, uint64_t before) {
    return std::max(now, before) - std::min(now, before) > std::max(kMinChange, before / kPartThatIsChange);
  };
  const Reported& reported = reports.of_pools[pool];
  return ExceedsAllReports(pool) || differs(PeakBytes(pool), reported.bytes) ||
         differs(pools[pool].peak.reserved_bytes, reported.reserved_bytes) ||
         differs(EarlierBytesAtPeak(pool), reported.earlier_bytes) ||
         differs(SmallBlocks(pool) * kMinListedBytes, reported.small_blocks * kMinListedBytes);
}

// Sums the listed blocks that come and go with each step, as they were at the peak.
Amount AmountOfStep(uint8_t pool) {
  using enum wire::MemoryOrigin;
  Amount sum{};
  for (const Holder& holder : holders.all()) {
    const wire::MemoryOrigin origin = holder.key().origin;
    if (holder.key().pool != pool || origin == kSetUp || origin == kTrainedWeight || origin == kFixedWeight)
      continue;
    const Amount amount = holder.At(pools[pool].peak.mark);
    // An optimizer's state stays.
    sum.bytes += origin == kUpdate ? amount.fresh_bytes : amount.bytes;
    sum.blocks += origin == kUpdate && amount.fresh_bytes == 0 ? 0 : amount.blocks;
  }
  return sum;
}

// Returns whether the pool has rested since the last report and goes on, so that there is nothing to write.
bool UpdateRest(uint8_t pool) {
  PoolRest& rest = pools[pool].rest;
  const auto bytes = static_cast<uint64_t>(pools[pool].bytes());
  uint64_t& lasting = reports.lasting_bytes[pool];
  const bool has_risen = bytes > lasting + std::max(kMinChange, lasting / kPartThatIsChange);
  if (has_risen || (bytes < lasting && !rest.is_on())) lasting = bytes;
  if (has_risen || ExceedsAllReports(pool) || pools[pool].listed_small_blocks.get() != 0) {
    rest.End();
    return false;
  }
  if (!rest.NoteSteadyReport()) return rest.is_on();
  const Amount step = AmountOfStep(pool);
  if (const std::optional<uint32_t> device = DeviceOfPool(pool)) {
    rest.BeginOnGpu(static_cast<int64_t>(step.bytes + pools[pool].peak.unlisted_bytes),
                    gpu_total_bytes[*device].load());
  } else {
    rest.BeginOnHost(UnlistedBlocks(pool),
                     max_unlisted_host_blocks.load() + static_cast<int64_t>(step.blocks));
  }
  return false;
}

// This is the fullest GPU, or else the host.
uint8_t MainPool() {
  const auto listed = [](const Pool& pool) { return pool.listed_bytes.get(); };
  const Pool* const fullest = std::ranges::max_element(pools + 1, pools + kPoolCount, {}, listed);
  return listed(*fullest) > 0 ? fullest - pools : kHostPool;
}

STALLWATCH_COLD void StartCurve(uint8_t pool) {
  pool_of_curve = pool;
  batch_curve.Clear();
  for (const Holder& holder : holders.all()) {
    if (holder.key().pool != pool) continue;
    const Amount amount = holder.In(batch_number);
    batch_curve.Include(holder.key().origin, /*is_fresh=*/true, amount.fresh_bytes);
    batch_curve.Include(holder.key().origin, /*is_fresh=*/false, amount.bytes - amount.fresh_bytes);
  }
}

void WriteCurve() {
  if (!pool_of_curve || batch_curve.points().size() < 2) return;
  if (const Recording recording; recording)
    WriteMemoryCurve(recording.Write(), DeviceOfPool(*pool_of_curve), batch_curve.points());
}

STALLWATCH_COLD void FinishCurve() {
  WriteCurve();
  ++reports.curves;
  reports.highest_at_curve =
      std::max(PeakBytes(*pool_of_curve), reports.of_pools[*pool_of_curve].highest_bytes);
  pool_of_curve.reset();
  if (reports.curves < kBatchesWithCurve) StartCurve(MainPool());
}

STALLWATCH_COLD void ReportChangedPools(uint64_t now_ns) {
  for (uint8_t pool = 0; pool < kPoolCount; ++pool) {
    if (PeakBytes(pool) == 0) continue;
    const bool is_resting = UpdateRest(pool);
    // A peak that could not be written is kept for the next time.
    if (is_resting || !HasChanged(pool) || WritePeak(pool)) MarkPeak(pool, stage.origin());
  }
  next_report_ns = now_ns + std::clamp(reports.holders_written * kIntervalForEachHolder, kMinReportInterval,
                                       kMaxReportInterval);
  const uint8_t main = MainPool();
  const bool has_outgrown_curve = reports.of_pools[main].highest_bytes >
                                  reports.highest_at_curve + reports.highest_at_curve / kPartThatIsSteep;
  if (!pool_of_curve && has_outgrown_curve) StartCurve(main);
}

void ReportPeaksAtExit() {
  if (is_in_memory_lock) return;
  const MemoryLock lock;
  for (uint8_t pool = 0; pool < kPoolCount; ++pool) {
    if (ExceedsAllReports(pool)) WritePeak(pool);
  }
}
STALLWATCH_ADD_HANDLER(before_summary, ReportPeaksAtExit)

void ResetReports() {
  reports = {};
  next_report_ns = 0;
  pool_of_curve.reset();
}
STALLWATCH_ADD_HANDLER(after_fork, ResetReports)

}  // namespace

STALLWATCH_COLD void NotePoolInUse(uint8_t pool) {
  const bool is_better = !pool_of_curve || (pool_of_curve == kHostPool && pool != kHostPool);
  if (reports.curves == 0 && is_better) StartCurve(pool);
}

void ReportSteepRise(uint8_t pool) {
  const uint64_t highest = reports.of_pools[pool].highest_bytes;
  if (PeakBytes(pool) > highest) pools[pool].rest.End();
  if (PeakBytes(pool) > highest + std::max(kMinSteepRise, highest / kPartThatIsSteep)) [[unlikely]] {
    WritePeak(pool);
  }
}

void ReportAfterBatch(uint64_t now_ns) {
  if (pool_of_curve) FinishCurve();
  if (now_ns >= next_report_ns) ReportChangedPools(now_ns);
}

void RestartCurve() {
  if (pool_of_curve) StartCurve(*pool_of_curve);
}

void ReportFailure(uint8_t pool, wire::MemoryOrigin origin, const FailureRecord& failure) {
  // A job may try the same thing again and again, while it waits for another to leave.
  const uint64_t occasion =
      (failure.stack ^ failure.bytes) * 0x9E3779B97F4A7C15 + pools[pool].bytes() + NowNs() / kSecond + pool;
  if (occasion == reports.last_failure) return;
  pools[pool].rest.End();
  if (ExceedsAllReports(pool)) WritePeak(pool);
  MarkPeak(pool, origin);
  if (WritePeak(pool, &failure)) reports.last_failure = occasion;
  if (pool == pool_of_curve) WriteCurve();
}

}  // namespace stallwatch::shim
