#include "shim/hooks/cuda/phase.h"

#include "shim/events/gpu_state.h"
#include "shim/hooks/cuda/call_sites.h"
#include "shim/hooks/cuda/callbacks.h"
#include "shim/hooks/cuda/graphs.h"

namespace stallwatch::shim {
namespace {

using wire::Event;
using wire::Phase;

constinit std::atomic<uint64_t> lent_gpu_ns{0};
constinit std::atomic<uint64_t> lent_memory_ns{0};

// What the stepping thread's earlier boundaries have shown.
struct History {
  bool has_marked_forward = false;   // since the last backward pass
  bool forward_is_unmarked = false;  // no module call came before the last backward pass
  bool update_due = false;
};

STALLWATCH_THREAD_LOCAL History history;

void Remember(Event event, uint32_t flags) {
  if (event == Event::kForward || event == Event::kCompiledBegin) history.has_marked_forward = true;
  if (event == Event::kBackwardBegin) history.forward_is_unmarked = !history.has_marked_forward;
  if (event == Event::kBackwardEnd && (flags & wire::kCreatesGraph) == 0) {
    history.has_marked_forward = false;
    history.update_due = (flags & wire::kHasOptimizer) != 0;
  }
  if (event == Event::kOptimizerEnd || event == Event::kZeroGradEnd || event == Event::kDataBegin) {
    history.update_due = false;
  }
}

Phase PhaseAfter(Event event, uint32_t flags) {
  if ((flags & wire::kInData) != 0) return Phase::kData;
  if ((flags & wire::kInBackward) != 0) return Phase::kBackward;
  if (event == Event::kForward) return Phase::kForward;
  if (event == Event::kForwardNoGrad) return Phase::kEval;
  if ((flags & (wire::kInOptimizer | wire::kInZeroGrad)) != 0) return Phase::kOptimizer;
  if ((flags & wire::kInCompiled) != 0 || event == Event::kCompiledEnd) {
    return history.update_due ? Phase::kOptimizer : Phase::kForward;
  }
  return history.forward_is_unmarked && !history.update_due ? Phase::kForward : Phase::kOther;
}

void CollectLentWait(wire::WaitKind kind, std::atomic<uint64_t>& lent) {
  if (lent.load(std::memory_order_relaxed) == 0) return;
  Count(static_cast<uint32_t>(kind), lent.exchange(0, std::memory_order_relaxed));
}

}  // namespace

uint32_t NoteGpuBoundary(const Recording& recording, Event event, uint32_t flags) {
  Remember(event, flags);
  const Phase phase = PhaseAfter(event, flags);
  launch_phase.store(phase, std::memory_order_relaxed);
  on_phase(phase);
  CollectLentWait(wire::WaitKind::kGpu, lent_gpu_ns);
  CollectLentWait(wire::WaitKind::kGpuMemory, lent_memory_ns);
  if (has_counted.load(std::memory_order_relaxed)) WriteHeldCalls(recording);
  if (IsCapturing()) {
    NoteCapturedBoundary(event, flags);
    return wire::kCapturing;
  }
  const LastLaunches& launches = shared_process->cuda.last_launches;
  if (launches.launched.load(std::memory_order_relaxed) == 0) return 0;
  between_launches(recording);
  return launches.CountUnfinished() == 0 ? wire::kGpuDrained : 0U;
}

void LendWaitToSteppingThread(wire::WaitKind kind, uint64_t duration_ns) {
  if (LaunchPhase() != Phase::kBackward) return;
  (kind == wire::WaitKind::kGpu ? lent_gpu_ns : lent_memory_ns)
      .fetch_add(duration_ns, std::memory_order_relaxed);
}

}  // namespace stallwatch::shim
