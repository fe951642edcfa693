// Counts launches by kernel and mark, and keeps the last ones where the collector can see them.
//
// A job launches up to a few hundred thousand kernels a second, so a launch writes no record, reads no clock
// and takes no lock. It finds its kernel's row in a table of its thread, and adds one to a count in shared
// memory. Only a thread's first launch of a kernel writes a record, which gives the kernel's name.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>
#include <optional>

#include "shim/core/thread.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/cuda/gpu_boundary.h"
#include "shim/hooks/cuda/launchers.h"

namespace stallwatch::shim {

// Maps a kernel's address to its row in the slot's LaunchTable.
//
// Each page that a launch touches costs it some tens of nanoseconds, so most of a job's kernels share the one
// page of `near`. A kernel that finds its place there taken goes to `far`, which uses open addressing and is
// at most half full.
struct alignas(4096) RowIndex {
  static constexpr int kNearBits = 8;
  static constexpr int kBits = 12;
  static_assert(1 << kBits >= 2 * LaunchTable::kRows);

  struct Entry {
    uintptr_t key;
    uint32_t row;  // This is 0 in an unused entry.
  };

  // Returns the key's entry, or the unused entry where the key belongs.
  Entry& Find(uintptr_t key) {
    constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
    const uint64_t hash = key * kOddMultiplier;
    Entry& first = near[hash >> (64 - kNearBits)];
    if (STALLWATCH_USUALLY(first.key == key) || first.row == 0) return first;
    size_t place = hash >> (64 - kBits);
    while (far[place].key != key && far[place].row != 0) place = (place + 1) % std::size(far);
    return far[place];
  }

  Entry near[1 << kNearBits];
  Entry far[1 << kBits];
};

inline constinit RowIndex row_indexes[SharedProcess::kMaxThreads] = {};  // Only touched pages take memory.

// Says what is launched.
struct Launchable {
  // No kernel lies at so low an address, so a graph's number serves as its key.
  static constexpr uintptr_t kMaxGraphs = 0xFFFF;

  static Launchable Kernel(const void* function) { return {reinterpret_cast<uintptr_t>(function)}; }
  static Launchable Graph(uint32_t number) { return {number < kMaxGraphs ? number + 1 : 1}; }
  // A library's function launches kernels that no wrapper sees, and stands for them. `name` must be a
  // literal.
  static Launchable Call(const char* name, const void* function) {
    return {reinterpret_cast<uintptr_t>(name), function};
  }

  uintptr_t key;
  const void* library_function = nullptr;
};

// Returns the id by which records name `what`. The calling thread must have a slot.
uint32_t KernelIdOf(Launchable what);

// Makes a call in which the driver may load a kernel's code, or compile it for minutes.
template <typename Call>
auto WhileLoading(Call call) {
  SharedProcess* const process = shared_process;
  if (process != nullptr) ++process->cuda.loading_threads;
  const auto result = call();
  if (process != nullptr && process == shared_process) --process->cuda.loading_threads;
  return result;
}

struct PreparedLaunch {
  uint32_t row;
  wire::WaitKind outer_wait;  // The thread may launch within a call that is timed as a wait.
  bool is_first;
};

// Does all that a launch may need before it is counted. Returns nothing if it is not to be counted.
STALLWATCH_COLD std::optional<PreparedLaunch> PrepareLaunch(Launchable what);

// Returns the row of `what` if its launch needs nothing but to be counted, as nearly all do, and otherwise 0.
[[gnu::always_inline]] inline uint32_t RowOfPlainLaunch(Launchable what) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const SharedThread* const slot = this_thread.shared;
  if (slot == nullptr || IsCapturing() || slot->wait.load(kRelaxed) != wire::WaitKind::kNone) [[unlikely]] {
    return 0;
  }
  if (!IsKnownLauncher()) [[unlikely]] {
    return 0;
  }
  return row_indexes[this_thread.index].Find(what.key).row;
}

// Makes the call, and counts it in that row if it returns true.
template <typename Call>
[[gnu::always_inline]] inline void CountLaunchInRow(uint32_t row, wire::WaitKind outer_wait, Call call) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  auto& cuda = shared_process->cuda;
  std::atomic<uint32_t>& count =
      cuda.launches[this_thread.index].counts[row][stepping_position.mark.load(kRelaxed)];
  __builtin_prefetch(&count, /*rw=*/1);
  const uint32_t kernel = LaunchTable::KernelId(this_thread.index, row);
  if (launchers.may_overlap.load(kRelaxed)) [[unlikely]] {
    cuda.last_launches.Add(kernel);
  } else {
    cuda.last_launches.AddAlone(kernel);
  }

  // A launch waits when the stream's queue is full. Reading the clock would cost more than all the rest.
  std::atomic<wire::WaitKind>& wait = this_thread.shared->wait;
  if (outer_wait == wire::WaitKind::kNone) wait.store(wire::WaitKind::kLaunch, kRelaxed);
  const bool has_launched = call();
  wait.store(outer_wait, kRelaxed);
  if (has_launched) [[likely]] {
    count.store(count.load(kRelaxed) + 1, kRelaxed);
    Count(wire::kLaunches, 1);
  }
}

// Makes the call, and counts it as a launch of `what` if it returns true.
template <typename Call>
[[gnu::always_inline]] inline void CountLaunch(Launchable what, Call call) {
  if (const uint32_t row = RowOfPlainLaunch(what); STALLWATCH_USUALLY(row != 0))
    return CountLaunchInRow(row, wire::WaitKind::kNone, call);
  const std::optional<PreparedLaunch> launch = PrepareLaunch(what);
  if (!launch) return static_cast<void>(call());
  CountLaunchInRow(launch->row, launch->outer_wait,
                   [&] { return launch->is_first ? WhileLoading(call) : call(); });
}

}  // namespace stallwatch::shim
