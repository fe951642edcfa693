// Follows which threads launch, and on which devices.
//
// In most jobs the stepping thread and the one that runs backward take turns, on one device. A launch then
// has only to see that nothing has changed since the one before it.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/core/thread.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/cuda/gpu_boundary.h"

namespace stallwatch::shim {

// Every launch reads these, so they are kept side by side.
struct Launchers {
  std::atomic<uint64_t>& TrainingDevicesNow() {
    return training_devices[stepping_position.in_backward.load(std::memory_order_relaxed) ? 1 : 0];
  }

  // These have a bit for each device on which the stepping thread, or one that runs backward, has launched
  // since mark_places.cc last looked. The first is for launches outside a backward pass, and the second for
  // those in one.
  std::atomic<uint64_t> training_devices[2];
  std::atomic<uint32_t> latest;  // This is the OwnLauncher of the last launch.
  // This is set for good when a thread launches out of turn. That may race with one launch of another thread.
  // The list of last launches can then be wrong until the next synchronisation, but no count changes.
  std::atomic<bool> may_overlap;
};

STALLWATCH_HOT_TABLE inline constinit Launchers launchers{};

inline uint64_t DeviceBit(uint32_t device) { return uint64_t{1} << device % 64; }

// Stands for the calling thread and its device.
inline uint32_t OwnLauncher() {
  return this_thread.gpu_device * SharedProcess::kMaxThreads + this_thread.index;
}

// Whether NoteLauncher would have nothing to note.
[[gnu::always_inline]] inline bool IsKnownLauncher() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  return STALLWATCH_USUALLY(launchers.latest.load(kRelaxed) == OwnLauncher()) &&
         STALLWATCH_USUALLY(
             (launchers.TrainingDevicesNow().load(kRelaxed) & DeviceBit(this_thread.gpu_device)) != 0);
}

// Notes that the calling thread is about to launch. It must have a slot.
void NoteLauncher();

}  // namespace stallwatch::shim
