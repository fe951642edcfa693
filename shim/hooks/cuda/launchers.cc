#include "shim/hooks/cuda/launchers.h"

namespace stallwatch::shim {
namespace {

// Each GPU has a thread that runs backward, and they run at the same time, so only the first has a turn.
bool IsFirstToRunBackward() {
  static constinit std::atomic<const SharedThread*> first{nullptr};
  const SharedThread* known = first.load(std::memory_order_relaxed);
  if (known == nullptr && first.compare_exchange_strong(known, this_thread.shared)) return true;
  return known == this_thread.shared;
}

}  // namespace

void NoteLauncher() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const bool runs_backward = this_thread.shared->runs_backward.load(kRelaxed) != 0;
  const bool is_stepping = IsSteppingThread();
  const bool has_turn =
      stepping_position.in_backward.load(kRelaxed) ? runs_backward && IsFirstToRunBackward() : is_stepping;
  if (!has_turn && !launchers.may_overlap.load(kRelaxed)) launchers.may_overlap = true;
  launchers.latest.store(OwnLauncher(), kRelaxed);

  if (is_stepping) shared_process->cuda.stepping_device.store(this_thread.gpu_device, kRelaxed);
  std::atomic<uint64_t>& devices = launchers.TrainingDevicesNow();
  if ((is_stepping || runs_backward) && (devices.load(kRelaxed) & DeviceBit(this_thread.gpu_device)) == 0)
    devices.fetch_or(DeviceBit(this_thread.gpu_device), kRelaxed);
}

}  // namespace stallwatch::shim
