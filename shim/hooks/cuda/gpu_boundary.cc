#include "shim/hooks/cuda/gpu_boundary.h"

#include "shim/events/gpu_state.h"
#include "shim/hooks/cuda/call_sites.h"
#include "shim/hooks/cuda/callbacks.h"
#include "shim/hooks/cuda/graphs.h"

namespace stallwatch::shim {
namespace {

constinit std::atomic<uint64_t> lent_gpu_ns{0};
constinit std::atomic<uint64_t> lent_memory_ns{0};

void PublishPosition(wire::Event event, uint32_t flags) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  SteppingPosition& now = stepping_position;
  now.mark.store(LaunchTable::MarkAfter(now.mark.load(kRelaxed), event), kRelaxed);
  now.boundaries.store(now.boundaries.load(kRelaxed) + 1, kRelaxed);
  now.in_backward.store((flags & wire::kInBackward) != 0, kRelaxed);
}

void CollectLentWait(wire::WaitKind kind, std::atomic<uint64_t>& lent) {
  if (lent.load(std::memory_order_relaxed) == 0) [[likely]] {
    return;
  }
  Count(static_cast<uint32_t>(kind), lent.exchange(0, std::memory_order_relaxed));
}

}  // namespace

STALLWATCH_HOT uint32_t NoteGpuBoundary(const Recording& recording, wire::Event event, uint32_t flags) {
  PublishPosition(event, flags);
  at_boundary(event, flags);
  CollectLentWait(wire::WaitKind::kGpu, lent_gpu_ns);
  CollectLentWait(wire::WaitKind::kGpuMemory, lent_memory_ns);
  if (has_counted.load(std::memory_order_relaxed)) [[unlikely]] {
    WriteHeldCalls(recording);
  }
  if (IsCapturing()) [[unlikely]] {
    NoteCapturedBoundary(event, flags);
    return wire::kCapturing;
  }
  const LastLaunches& launches = shared_process->cuda.last_launches;
  if (!launches.HasAny()) [[unlikely]] {
    return 0;
  }
  between_launches(recording);
  return launches.CountUnfinished() == 0 ? wire::kGpuDrained : 0U;
}

void LendWaitToSteppingThread(wire::WaitKind kind, uint64_t duration_ns) {
  if (!stepping_position.in_backward.load(std::memory_order_relaxed)) return;
  std::atomic<uint64_t>& lent = kind == wire::WaitKind::kGpu ? lent_gpu_ns : lent_memory_ns;
  lent.fetch_add(duration_ns, std::memory_order_relaxed);
}

}  // namespace stallwatch::shim
