// Lets the host's middle-sized blocks go unlisted while its memory is steady.
//
// Listing a block costs up to half a microsecond, which a loop of small operators on a CPU would feel, and a
// steady job's table only repeats itself. The host's allocator gives no size with a free, so what is unlisted
// can only be counted. The rest ends when that count passes what a step has needed so far, and the size that
// may go unlisted is chosen so that all such blocks together stay within a bound.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace stallwatch::shim {

class HostRest {
 public:
  static constexpr int64_t kMaxUnlistedBytes = 256 << 20;

  // Returns the size up to which blocks go unlisted for the sake of the rest, or 0.
  int64_t largest_unlisted() const { return largest_unlisted_.load(kRelaxed); }

  // Takes the count of unlisted blocks, from any thread.
  void NoteCount(int64_t count) {
    if (count <= highest_count_.load(kRelaxed)) return;
    if (largest_unlisted() == 0) return highest_count_.store(count, kRelaxed);
    // Blocks may be piling up, and the table must then stay whole for long enough to show that.
    wakings_.store(std::min(wakings_.load(kRelaxed) + 1, kMaxWakings), kRelaxed);
    Wake();
  }

  // The tensors have not risen since the last call. `step_blocks` of the listed blocks come and go in a step,
  // and `count` blocks are unlisted now.
  void NoteSteadyReport(int64_t step_blocks, int64_t count) {
    if (largest_unlisted() != 0) return;
    const uint32_t reports = steady_reports_.fetch_add(1, kRelaxed) + 1;
    if (reports < kFirstReportsBeforeRest << (kDoublingsForEachWaking * wakings_.load(kRelaxed))) return;
    const int64_t allowed = std::max(highest_count_.load(kRelaxed), count) + step_blocks + kSpareBlocks;
    highest_count_.store(allowed, kRelaxed);
    largest_unlisted_.store(std::clamp<int64_t>(kMaxUnlistedBytes / (allowed - count), 1, kLargestUnlisted),
                            kRelaxed);
  }

  void Wake() {
    largest_unlisted_.store(0, kRelaxed);
    steady_reports_.store(0, kRelaxed);
    highest_count_.store(0, kRelaxed);
  }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
  static constexpr int64_t kLargestUnlisted = 1 << 20;
  // The count lags by some blocks for each thread.
  static constexpr int64_t kSpareBlocks = 128;
  static constexpr uint32_t kFirstReportsBeforeRest = 4;
  static constexpr uint32_t kDoublingsForEachWaking = 4;
  static constexpr uint32_t kMaxWakings = 5;

  std::atomic<int64_t> largest_unlisted_{0};
  std::atomic<int64_t> highest_count_{0};  // During a rest, this is the highest that is allowed.
  std::atomic<uint32_t> steady_reports_{0};
  std::atomic<uint32_t> wakings_{0};
};

}  // namespace stallwatch::shim
