// Users' scripts rely on these: add, but never rename.
#pragma once

#include <array>
#include <string_view>

namespace stallwatch::id {

#define STALLWATCH_FINDING_IDS(X)               \
  X(kSlowBackward, "slow-backward")             \
  X(kCpuFallback, "cpu-fallback")               \
  X(kStuckStep, "stuck-step")                   \
  X(kSlowStep, "slow-step")                     \
  X(kSlowdown, "slowdown")                      \
  X(kDataStarved, "data-starved")               \
  X(kLoopOverhead, "loop-overhead")             \
  X(kGcPause, "gc-pause")                       \
  X(kRecompile, "recompile")                    \
  X(kDebugMode, "debug-mode")                   \
  X(kCpuContention, "cpu-contention")           \
  X(kMemoryGrowth, "memory-growth")             \
  X(kNonfiniteLoss, "nonfinite-loss")           \
  X(kNoUpdates, "no-updates")                   \
  X(kProcessDied, "process-died")               \
  X(kLaunchBound, "launch-bound")               \
  X(kHostSync, "host-sync")                     \
  X(kAllocatorThrash, "allocator-thrash")       \
  X(kSlowDtype, "slow-dtype")                   \
  X(kGpuThrottled, "gpu-throttled")             \
  X(kWrongArch, "wrong-arch")                   \
  X(kCudaError, "cuda-error")                   \
  X(kStraggler, "straggler")                    \
  X(kCommBound, "comm-bound")                   \
  X(kRedundantAllreduce, "redundant-allreduce") \
  X(kRankMismatch, "rank-mismatch")             \
  X(kDuplicateGpu, "duplicate-gpu")             \
  X(kHostSilent, "host-silent")

#define STALLWATCH_DEFINE(name, text) inline constexpr const char* name = text;
STALLWATCH_FINDING_IDS(STALLWATCH_DEFINE)
#undef STALLWATCH_DEFINE

#define STALLWATCH_LIST(name, text) name,
inline constexpr auto kAll = std::to_array<std::string_view>({STALLWATCH_FINDING_IDS(STALLWATCH_LIST)});
#undef STALLWATCH_LIST

}  // namespace stallwatch::id
