#include "shim/hooks/cuda/call_sites.h"

#include "shim/events/gpu_records.h"
#include "shim/hooks/cuda/gpu_boundary.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// This interval keeps stacks of one kind under 1% of a thread's time.
constexpr uint64_t kBetweenStacks = 200 * kMicrosecond;

struct Site {
  GpuCallRecord held;
  // The stack was captured at this time, when the stepping thread had passed this many boundaries.
  uint64_t captured_ns = 0;
  uint32_t boundaries = 0;
};

struct ThreadSites {
  bool holds_any = false;
  Site sites[static_cast<size_t>(wire::GpuCallKind::kCount)];
};

// Sites are kept by slot, so that what a brief thread leaves is written by the next.
constinit ThreadSites by_slot[SharedProcess::kMaxThreads] = {};

void WriteHeld(const Recording& recording, GpuCallRecord& held) {
  if (held.count == 0) return;
  WriteGpuCall(recording.Write(), held);
  held.count = 0;
  held.bytes = 0;
}

}  // namespace

void NoteCallSite(wire::GpuCallKind kind, uint64_t bytes) {
  const Recording recording;
  if (!recording) return;
  ThreadSites& thread = by_slot[this_thread.index];
  Site& site = thread.sites[static_cast<size_t>(kind)];
  GpuCallRecord& held = site.held;
  const uint64_t now_ns = NowNs();
  const uint32_t boundaries = stepping_position.boundaries.load(std::memory_order_relaxed);
  const bool takes_stack = now_ns - site.captured_ns >= kBetweenStacks || boundaries != site.boundaries;
  if (takes_stack) {
    const uint64_t stack = CaptureStack(recording);
    if (stack != held.stack) WriteHeld(recording, held);
    held.kind = kind;
    held.stack = stack;
    site.boundaries = boundaries;
    site.captured_ns = now_ns;
  }
  ++held.count;
  held.bytes += bytes;
  if (takes_stack) {
    WriteHeld(recording, held);
  } else {
    thread.holds_any = true;
  }
}

void WriteHeldCalls(const Recording& recording) {
  ThreadSites& thread = by_slot[this_thread.index];
  if (!thread.holds_any) return;
  thread.holds_any = false;
  for (Site& site : thread.sites) WriteHeld(recording, site.held);
}

}  // namespace stallwatch::shim
