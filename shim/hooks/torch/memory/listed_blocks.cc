#include "shim/hooks/torch/memory/listed_blocks.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/torch/inference_threads.h"
#include "shim/hooks/torch/memory/block_place.h"
#include "shim/hooks/torch/memory/module_names.h"
#include "shim/hooks/torch/memory/pool_reports.h"
#include "shim/hooks/torch/memory/pools.h"
#include "shim/hooks/torch/spin_lock.h"
#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

using Origin = wire::MemoryOrigin;

// Small blocks may take only this much of the table, so that large ones always have room.
constexpr size_t kMaxListedSmallBlocks = BlockTable::kMaxBlocks / 2;
constexpr uint32_t kPassesWithStack = 64;
// A sweep takes as long as some thousand blocks do.
constexpr uint32_t kRefusalsBetweenSweeps = 4096;

// A GPU's backward pass runs on a thread without the job's Python frames, so its blocks get this stack.
constinit std::atomic<uint64_t> stack_of_backward{0};
// It is taken for this many more passes, so a job whose backward lists no block is spared that.
constinit std::atomic<uint32_t> passes_with_stack{0};
constinit uint32_t refusals_until_sweep = 0;  // MemoryLock guards it.

// Boundaries cost nothing more until there is a block to follow, so the last one has to be made up.
STALLWATCH_COLD void BeginFollowing() {
  if (follows_memory.exchange(true)) return;
  if (!IsSteppingThread()) {
    if (HasTrained()) stage.SkipSetUp();
    return;
  }
  uint32_t scopes = 0;
  for (const wire::Flag scope : {wire::kInData, wire::kInBackward, wire::kInOptimizer})
    scopes |= IsInScope(scope) ? scope : 0U;
  if (LastForwardMark() != ForwardMark::kNone) {
    const bool with_grad = LastForwardMark() == ForwardMark::kWithGrad;
    stage.AddBoundary(with_grad ? wire::Event::kForward : wire::Event::kForwardNoGrad, scopes);
  } else {
    stage.AddBoundary(HasTrained() ? wire::Event::kNone : wire::Event::kDataEnd, scopes);
  }
}

// A thread without frames works for the stepping one, as in a parallel operator or a backward pass.
bool IsOfHelper(const BlockPlace& place) {
  return !place.has_frames ||
         (this_thread.shared != nullptr && this_thread.shared->runs_backward.load() != 0);
}

Origin OriginOf(const BlockPlace& place) {
  const Origin of_stage = stage.origin();
  if (place.module != 0) return of_stage == Origin::kBackward ? Origin::kWithGrad : of_stage;
  return IsSteppingThread() || IsOfHelper(place) ? of_stage : Origin::kOtherThread;
}

uint64_t StackOf(const BlockPlace& place, Origin origin) {
  if (origin != Origin::kBackward || !IsOfHelper(place)) return place.stack;
  passes_with_stack.store(kPassesWithStack, std::memory_order_relaxed);
  return stack_of_backward.load(std::memory_order_relaxed);
}

[[gnu::noinline]] void TakeStackOfBackward() {
  const bool is_last = passes_with_stack.fetch_sub(1, std::memory_order_relaxed) == 1;
  stack_of_backward.store(is_last ? 0 : PlaceOfNewBlock().stack, std::memory_order_relaxed);
}

STALLWATCH_COLD void NoteFirstListedBlock(uint8_t pool) {
  pools[pool].has_listed = true;
  AskToReadModelAgain();
  NotePoolInUse(pool);
  if (pool != kHostPool) passes_with_stack = kPassesWithStack;
}

STALLWATCH_COLD uint32_t FindHolderInFullBook(const HolderKey& key) {
  if (refusals_until_sweep == 0) {
    refusals_until_sweep = kRefusalsBetweenSweeps;
    holders.Sweep([](const Holder& holder) {
      return holder.In(batch_number).blocks > 0 || holder.At(pools[holder.key().pool].peak.mark).blocks > 0;
    });
    if (const uint32_t number = holders.Find(key); number != 0) return number;
  }
  --refusals_until_sweep;
  ++pools[key.pool].refused_blocks;
  return holders.Find({.pool = key.pool, .origin = key.origin});
}

uint32_t FindHolder(const HolderKey& key) {
  const uint32_t number = holders.Find(key);
  return STALLWATCH_USUALLY(number != 0) ? number : FindHolderInFullBook(key);
}

void CountBlock(const Block& block, int64_t sign) {
  Holder& holder = holders[block.holder];
  Pool& pool = pools[holder.key().pool];
  const bool is_fresh = block.batch == batch_number;
  const auto bytes = static_cast<int64_t>(block.bytes);
  holder.Count(sign * bytes, batch_number - block.batch, batch_number, pool.peak.mark);
  pool.listed_bytes.Add(sign * bytes);
  if (bytes < kMinListedBytes) pool.listed_small_blocks.Add(sign);
  if (holder.key().pool == pool_of_curve) [[unlikely]] {
    batch_curve.Change(holder.key().origin, is_fresh, sign * bytes);
  }
}

void NotePeakIfReached(uint8_t pool, Origin origin) {
  if (pools[pool].bytes() <= pools[pool].peak_bytes.get()) return;
  MarkPeak(pool, origin);
  ReportSteepRise(pool);
}

bool AsksForExpandableSegments() {
  return std::ranges::any_of(
      std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}, [](const char* name) {
        const char* const settings = std::getenv(name);
        return settings != nullptr && std::strstr(settings, "expandable_segments:True") != nullptr;
      });
}

void ResetListedBlocks() {
  is_memory_locked = false;
  if (!follows_memory) return;
  live_blocks.Abandon();
  holders.Clear();
  for (Pool& pool : pools) std::construct_at(&pool);
  std::construct_at(&stage);
  unlisted_host_blocks = max_unlisted_host_blocks = 0;
  stack_of_backward = 0;
  passes_with_stack = 0;
  follows_memory = false;
}
STALLWATCH_ADD_HANDLER(after_fork, ResetListedBlocks)

}  // namespace

[[gnu::noinline, gnu::flatten]] bool ListBlock(uint8_t pool, uint64_t address, uint64_t bytes) {
  if (shared_process == nullptr || is_in_memory_lock) [[unlikely]] {
    return false;
  }
  if (!follows_memory.load(std::memory_order_relaxed)) BeginFollowing();
  const BlockPlace place = PlaceOfNewBlock();
  const Origin origin = OriginOf(place);
  const MemoryLock lock;
  // The table has this address already if the block was freed in a way that passes no hook.
  if (const std::optional<Block> stale = live_blocks.Remove(address)) CountBlock(*stale, -1);
  const bool is_crowded = bytes < kMinListedBytes && live_blocks.size() >= kMaxListedSmallBlocks;
  if (is_crowded || !live_blocks.MakeRoom()) [[unlikely]] {
    ++pools[pool].refused_blocks;
    return false;
  }
  if (!pools[pool].has_listed) [[unlikely]] {
    NoteFirstListedBlock(pool);
  }
  const Block block{address, bytes,
                    FindHolder({StackOf(place, origin), NoteBlockOfModule(place), pool, origin}),
                    batch_number};
  live_blocks.Add(block);
  CountBlock(block, 1);
  NotePeakIfReached(pool, origin);
  return true;
}

[[gnu::noinline, gnu::flatten]] bool UnlistBlock(uint64_t address) {
  if (is_in_memory_lock) [[unlikely]] {
    return false;
  }
  const MemoryLock lock;
  const std::optional<Block> block = live_blocks.Remove(address);
  if (!block) return false;
  CountBlock(*block, -1);
  if (stage.origin() == Origin::kBackward) holders[block->holder].NoteFreeInBackward();
  return true;
}

[[gnu::noinline]] void NoteUnlistedPeak(uint8_t pool) {
  if (shared_process == nullptr || is_in_memory_lock) return;
  if (!follows_memory.load(std::memory_order_relaxed)) BeginFollowing();
  const MemoryLock lock;
  NotePeakIfReached(pool, stage.origin());
}

STALLWATCH_COLD void EndRest(uint8_t pool) {
  if (is_in_memory_lock) return;
  const MemoryLock lock;
  pools[pool].rest.End();
}

STALLWATCH_COLD void NoteFailedRequest(uint8_t pool, uint64_t bytes) {
  if (shared_process == nullptr || is_in_memory_lock) return;
  BeginFollowing();
  const BlockPlace place = PlaceOfNewBlock();
  const Origin origin = OriginOf(place);
  FailureRecord failure{.bytes = bytes, .stack = StackOf(place, origin)};
  if (const Recording recording; recording && place.has_frames) failure.stack = CaptureStack(recording);
  if (place.module != 0) failure.module_type = reinterpret_cast<const TypeObject*>(place.module_type)->name;
  if (pool != kHostPool) {
    failure.free_bytes = last_gpu_room.free_bytes;
    failure.total_bytes = last_gpu_room.total_bytes;
    failure.has_expandable_segments = AsksForExpandableSegments();
    failure.has_cuda_graphs = shared_process->cuda.has_captured.load() != 0;
  }
  const MemoryLock lock;
  if (place.module != 0 && stage.origin() != Origin::kBackward)
    failure.model_per_mille = PerMilleOfModelThatHasRun(place);
  ReportFailure(pool, origin, failure);
}

void MarkAsWeight(uint64_t address, bool is_trained) {
  const MemoryLock lock;
  std::optional<Block> block = live_blocks.Remove(address);
  if (!block) return;
  HolderKey key = holders[block->holder].key();
  key.origin = is_trained ? Origin::kTrainedWeight : Origin::kFixedWeight;
  CountBlock(*block, -1);
  block->holder = FindHolder(key);
  CountBlock(*block, 1);
  live_blocks.Add(*block);
}

STALLWATCH_HOT [[gnu::flatten]] void NoteBoundaryForBlocks(wire::Event event, uint32_t flags) {
  if (event == wire::Event::kBackwardBegin && passes_with_stack.load(std::memory_order_relaxed) != 0)
      [[unlikely]] {
    TakeStackOfBackward();
  }
  const BatchStage::Change change = stage.AddBoundary(event, flags);
  if (change == BatchStage::kNoChange) [[likely]] {
    return;
  }
  const MemoryLock lock;
  ++batch_number;
  // Lazy modules make their weights in their first call.
  if (batch_number == 1) AskToReadModelAgain();
  if (change == BatchStage::kEndsBatch) return ReportAfterBatch(LastBoundaryNs());
  RestartCurve();
}

}  // namespace stallwatch::shim
