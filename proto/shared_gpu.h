// The part of a process's shared memory that is about its GPUs.
//
// A launch is counted in its thread's table, and remembered among the last launches. Both name a kernel by an
// id that a KernelName record defines. The collector may see an id a moment before that record.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "proto/wire.h"

namespace stallwatch {

// Counts one thread's launches, with a row for each kernel and a column for each mark. Only the thread that
// holds the slot writes it. Counts only grow, and wrap.
//
// A mark says where the stepping thread was at a launch, without saying what that means: it is the last event
// that the thread passed. collector/steps/launch_phases.h turns marks into phases.
struct LaunchTable {
  static constexpr uint32_t kRows = 2048;
  static constexpr uint32_t kEvents = 16;
  static constexpr uint32_t kMarks = 2 * kEvents;
  static_assert(static_cast<uint32_t>(wire::Event::kTakesOver) < kEvents);

  // Compiled code may be a model or an optimizer, and only what came before it tells which. Its boundaries
  // therefore keep the event of the mark, and add the bit `kEvents` to it. The first mark is 0.
  static constexpr uint32_t MarkAfter(uint32_t mark, wire::Event event) {
    if (event == wire::Event::kCompiledBegin || event == wire::Event::kCompiledEnd) return mark | kEvents;
    return static_cast<uint32_t>(event) % kEvents;
  }

  // Row 0 is for the kernels that found no room, whose id is 0.
  static constexpr uint32_t KernelId(uint32_t slot, uint32_t row) {
    return row == 0 ? 0 : slot * kRows + row;
  }

  std::atomic<uint32_t> last_row;
  alignas(64) std::atomic<uint32_t> counts[kRows][kMarks];
};

// Keeps the last launches of all threads, in order. A launch is added before its call returns, since the call
// may never return.
struct LastLaunches {
  // A stream queues about this many launches, so the one that hangs is among them.
  static constexpr uint32_t kKept = 1024;

  void Add(uint32_t kernel) {
    const uint32_t place = launched.fetch_add(1, std::memory_order_relaxed);
    kernels[place % kKept].store(kernel, std::memory_order_relaxed);
  }

  // Does the same for a thread beside which no other launches. A locked instruction waits for all earlier
  // reads, which in a launch miss the cache, so it costs far more here than in a tight loop.
  void AddAlone(uint32_t kernel) {
    const uint32_t place = launched.load(std::memory_order_relaxed);
    launched.store(place + 1, std::memory_order_relaxed);
    kernels[place % kKept].store(kernel, std::memory_order_relaxed);
  }

  bool HasAny() const { return launched.load(std::memory_order_relaxed) != 0; }
  uint32_t At(uint32_t place) const { return kernels[place % kKept].load(std::memory_order_relaxed); }

  uint32_t CountUnfinished() const {
    // Acquiring ensures that the value read of `launched` is no older than that of `finished`.
    const uint32_t first = finished.load(std::memory_order_acquire);
    return launched.load(std::memory_order_relaxed) - first;
  }

  // Returns the kernels launched since the last good synchronisation, oldest first.
  std::span<const uint32_t> ReadUnfinished(std::span<uint32_t, kKept> room) const {
    const uint32_t unfinished = CountUnfinished();
    const uint32_t count = unfinished < kKept ? unfinished : kKept;
    const uint32_t first = launched.load(std::memory_order_relaxed) - count;
    for (uint32_t index = 0; index < count; ++index) {
      room[index] = At(first + index);
    }
    return room.first(count);
  }

  std::atomic<uint32_t> launched;
  std::atomic<uint32_t> finished;  // This was `launched` when the last good synchronisation began.
  std::atomic<uint32_t> kernels[kKept];
};

// Says whether the shim should take kernel times. The two values in the middle leave it room to refuse, which
// it does once a CUDA graph has been made, since attaching CUPTI after that has crashed jobs.
enum class KernelTimes : uint32_t {
  kNo,
  kEarlyWindow,  // This is the first window, and the job has little to lose.
  kLaterWindow,  // The shim refuses this on a CUPTI that may deadlock as a window closes.
  kYes,
};

enum class MarkRate : uint32_t { kNone, kFull, kLow };

template <uint32_t threads>
struct SharedGpu {
  // The collector writes these two.
  std::atomic<KernelTimes> times_wanted;
  std::atomic<MarkRate> marks_wanted;

  // The process writes the rest.
  std::atomic<uint32_t> has_captured;     // The process has begun to capture a CUDA graph.
  std::atomic<uint32_t> loading_threads;  // This many threads are in their first call about some kernel.
  std::atomic<uint32_t> stepping_device;  // The stepping thread last launched on this one.
  alignas(64) LastLaunches last_launches;
  LaunchTable launches[threads];  // The index is the thread's slot.
};

}  // namespace stallwatch
