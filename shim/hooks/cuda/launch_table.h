// Counts launches by kernel and mark, and keeps the last ones where the collector can see them.
//
// A job launches up to a few hundred thousand kernels a second, so a launch writes no record, reads no clock
// and takes no lock. It finds its kernel's row in a table of its thread, and adds one to a count in shared
// memory. Only a thread's first launch of a kernel writes a record, which gives the kernel's name.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>

#include "shim/core/thread.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/cuda/gpu_boundary.h"

namespace stallwatch::shim {

// Maps a kernel's address to its row in the slot's LaunchTable. The index uses open addressing, and is at
// most half full.
struct RowIndex {
  static constexpr int kBits = 12;
  static_assert(1 << kBits >= 2 * LaunchTable::kRows);

  struct Entry {
    uintptr_t key;
    uint32_t row;  // This is 0 in an unused entry.
  };

  // Returns the key's entry, or the unused entry where the key belongs.
  Entry& Find(uintptr_t key) {
    constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
    size_t place = key * kOddMultiplier >> (64 - kBits);
    while (entries[place].key != key && entries[place].row != 0) place = (place + 1) % std::size(entries);
    return entries[place];
  }

  Entry entries[1 << kBits];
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

// Gives the calling thread a row for `what`, unless its table is full.
STALLWATCH_COLD void AddRow(RowIndex::Entry& entry, Launchable what);

// Returns the id by which records name `what`. The calling thread must have a slot.
uint32_t KernelIdOf(Launchable what);

// These have a bit for each device on which the stepping thread, or one that runs backward, has launched
// since mark_places.cc last looked. The first is for launches outside a backward pass, and the second for
// those in one.
inline constinit std::atomic<uint64_t> training_devices[2] = {};

inline uint64_t DeviceBit(uint32_t device) { return uint64_t{1} << device % 64; }

// Makes a call in which the driver may load a kernel's code, or compile it for minutes.
template <typename Call>
auto WhileLoading(Call call) {
  SharedProcess* const process = shared_process;
  if (process != nullptr) ++process->cuda.loading_threads;
  const auto result = call();
  if (process != nullptr && process == shared_process) --process->cuda.loading_threads;
  return result;
}

// Makes the call, and counts it as a launch of `what` if it returns true.
template <typename Call>
[[gnu::always_inline]] inline void CountLaunch(Launchable what, Call call) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  // A launch from within a library's function is counted already, as that function.
  if (!ClaimSlot() || IsCapturing() || this_thread.shared->wait.load(kRelaxed) == wire::WaitKind::kLaunch)
      [[unlikely]] {
    call();
    return;
  }
  RowIndex::Entry& entry = row_indexes[this_thread.index].Find(what.key);
  const bool is_first = entry.row == 0;
  if (is_first) [[unlikely]] {
    AddRow(entry, what);
  }
  const uint32_t row = entry.row;
  shared_process->cuda.last_launches.Add(LaunchTable::KernelId(this_thread.index, row));
  if (IsSteppingThread()) shared_process->gpu.store(current_device, kRelaxed);
  std::atomic<uint64_t>& devices = training_devices[stepping_position.in_backward.load(kRelaxed) ? 1 : 0];
  if ((devices.load(kRelaxed) & DeviceBit(current_device)) == 0) [[unlikely]] {
    if (IsSteppingThread() || this_thread.shared->runs_backward.load(kRelaxed) != 0)
      devices.fetch_or(DeviceBit(current_device), kRelaxed);
  }

  // A launch waits when the stream's queue is full. Reading the clock would cost more than all the rest.
  std::atomic<wire::WaitKind>& wait = this_thread.shared->wait;
  const wire::WaitKind outer_wait = wait.load(kRelaxed);
  if (outer_wait == wire::WaitKind::kNone) wait.store(wire::WaitKind::kLaunch, kRelaxed);
  const bool has_launched = STALLWATCH_USUALLY(!is_first || row == 0) ? call() : WhileLoading(call);
  wait.store(outer_wait, kRelaxed);
  if (!has_launched) [[unlikely]] {
    return;
  }

  LaunchTable& table = shared_process->cuda.launches[this_thread.index];
  std::atomic<uint32_t>& count = table.counts[row][stepping_position.mark.load(kRelaxed)];
  count.store(count.load(kRelaxed) + 1, kRelaxed);
  Count(wire::kLaunches, 1);
}

}  // namespace stallwatch::shim
