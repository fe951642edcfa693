// Lets a step's blocks go unlisted while a pool's memory is steady.
//
// Listing a block costs up to half a microsecond with cold caches, which a loop of small operators would
// feel, and a steady job's table only repeats itself. So after some reports without a rise, the pool rests.
// The rest ends as soon as more is unlisted than a step has needed so far. A GPU's allocator gives the size
// of each block that it frees, so there that load is in bytes. On the host it is in blocks.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace stallwatch::shim {

// Any thread may read a rest. Changing it needs MemoryLock.
class PoolRest {
 public:
  // These bound what a rest can leave without a line, should memory then run out.
  static constexpr int64_t kMaxUnlistedHostBytes = 256 << 20;
  static constexpr int64_t kPartOfGpuThatMayBeUnlisted = 10;

  bool is_on() const { return largest_block() != 0; }
  // Returns the size up to which blocks go unlisted, or 0.
  int64_t largest_block() const { return largest_block_.load(kRelaxed); }
  int64_t max_load() const { return max_load_.load(kRelaxed); }

  // The tensors have not risen since the last report. Returns whether a rest may begin.
  bool NoteSteadyReport() {
    ++steady_reports_;
    return !is_on() && steady_reports_ >= kReportsBeforeFirstRest << (kDoublingsForEachEnd * early_ends_);
  }

  // `step_bytes` are all that a step would leave unlisted. A job with more than that bound has large
  // operators, and does not feel the cost.
  void BeginOnGpu(int64_t step_bytes, int64_t total_bytes) {
    if (step_bytes + kSpareGpuBytes > total_bytes / kPartOfGpuThatMayBeUnlisted) return;
    max_load_.store(step_bytes + kSpareGpuBytes, kRelaxed);
    largest_block_.store(INT64_MAX, kRelaxed);
  }

  // `blocks` are unlisted between steps, and `step_blocks` would be at a step's peak.
  void BeginOnHost(int64_t blocks, int64_t step_blocks) {
    const int64_t allowed = std::max(blocks, step_blocks) + kSpareHostBlocks;
    max_load_.store(allowed, kRelaxed);
    largest_block_.store(
        std::clamp<int64_t>(kMaxUnlistedHostBytes / (allowed - blocks), 1, kLargestHostBlock), kRelaxed);
  }

  // Tensors may be piling up, and the table must then stay whole for long enough to show that. So each rest
  // that is ended makes the next wait far longer.
  void End() {
    if (is_on()) early_ends_ = std::min(early_ends_ + 1, kMaxEarlyEnds);
    largest_block_.store(0, kRelaxed);
    steady_reports_ = 0;
  }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
  static constexpr int64_t kLargestHostBlock = 1 << 20;
  // The host's count lags by some blocks for each thread.
  static constexpr int64_t kSpareHostBlocks = 128;
  static constexpr int64_t kSpareGpuBytes = 16 << 20;
  static constexpr uint32_t kReportsBeforeFirstRest = 4;
  static constexpr uint32_t kDoublingsForEachEnd = 3;
  static constexpr uint32_t kMaxEarlyEnds = 5;

  std::atomic<int64_t> largest_block_{0};
  std::atomic<int64_t> max_load_{0};
  uint32_t steady_reports_ = 0;
  uint32_t early_ends_ = 0;
};

}  // namespace stallwatch::shim
