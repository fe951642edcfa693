#include "shim/events/boundaries.h"

#include <bit>
#include <span>

#include "shim/core/handlers.h"
#include "shim/core/thread.h"
#include "shim/events/training_threads.h"

namespace stallwatch::shim {
namespace {

struct Position {
  uint64_t time_ns = 0;
  uint64_t sequence_number = 0;
  uint32_t scopes = 0;
  uint16_t depths[5] = {};
  ForwardMark forward = ForwardMark::kNone;
};

STALLWATCH_THREAD_LOCAL Position position;

// The totals that earlier boundaries have reported, of each thread's own waits and of all threads' GPU calls.
constinit uint64_t reported_waits[SharedProcess::kMaxThreads][wire::kFirstCallCounter] = {};
constinit std::atomic<uint64_t> reported_gpu_calls[wire::kCounterEnd] = {};

uint16_t& Depth(wire::Flag scope) { return position.depths[std::countr_zero<uint32_t>(scope)]; }

std::span<const uint64_t> TakeCounts(std::span<uint64_t, wire::kCounterEnd> counts) {
  has_counted.exchange(false, std::memory_order_acquire);
  uint64_t any = 0;
  for (uint32_t counter = 0; counter < wire::kFirstCallCounter; ++counter) {
    const uint64_t total = this_thread.shared->counters[counter].load(std::memory_order_relaxed);
    uint64_t& reported = reported_waits[this_thread.index][counter];
    counts[counter] = total - reported;
    reported = total;
    any |= counts[counter];
  }
  // Calls are summed over all threads, because a backward pass launches from PyTorch's own.
  const std::span<const SharedThread> threads = shared_process->UsedThreads();
  for (uint32_t counter = wire::kFirstCallCounter; counter < wire::kCounterEnd; ++counter) {
    uint64_t total = 0;
    for (const SharedThread& thread : threads) {
      total += thread.counters[counter].load(std::memory_order_relaxed);
    }
    counts[counter] = total - reported_gpu_calls[counter].load(std::memory_order_relaxed);
    any |= counts[counter];
    reported_gpu_calls[counter].store(total, std::memory_order_relaxed);
  }
  return any != 0 ? counts : std::span<const uint64_t>();
}

[[gnu::noinline]] void WriteWithCounts(wire::Event event, uint32_t flags, uint64_t optimizer) {
  const Recording recording;
  if (!recording) return;
  if (follows_gpu.load(std::memory_order_relaxed)) flags |= on_gpu_boundary(recording, event, flags);
  uint64_t counts[wire::kCounterEnd];
  const bool has_counts = has_counted.load(std::memory_order_relaxed);
  position.time_ns = NowNs();
  recording.Write(position.time_ns)
      .Boundary({event, flags, optimizer, has_counts ? TakeCounts(counts) : std::span<const uint64_t>()});
}

// A forked child starts with no scopes open and with counters at zero.
void ResetBoundaries() {
  position = {};
  for (auto& thread : reported_waits) {
    for (uint64_t& total : thread) total = 0;
  }
  for (std::atomic<uint64_t>& total : reported_gpu_calls) total = 0;
}
STALLWATCH_ADD_HANDLER(after_fork, ResetBoundaries)

}  // namespace

STALLWATCH_HOT [[gnu::noinline, gnu::flatten]] void MarkBoundary(wire::Event event, uint32_t flags,
                                                                 uint64_t optimizer) {
  position.forward = ForwardMark::kNone;
  if (this_thread.recording) [[unlikely]] {
    return;
  }
  const uint64_t sequence_number = next_node_number();
  const bool graph_grew = position.sequence_number != sequence_number;
  position.sequence_number = sequence_number;
  flags |= position.scopes | (graph_grew ? wire::kGraphGrew : 0U);
  if (!IsSteppingThread()) [[unlikely]] {
    return WriteUntimedBoundary({event, flags, optimizer, {}});
  }
  AnnounceSteppingThread();
  // A longjmp out of a wait leaves it shown, and no later wait would be timed.
  this_thread.shared->wait.store(wire::WaitKind::kNone, std::memory_order_relaxed);
  if (has_counted.load(std::memory_order_relaxed) || follows_gpu.load(std::memory_order_relaxed))
      [[unlikely]] {
    WriteWithCounts(event, flags, optimizer);
  } else if (const BriefRecording recording; recording) {
    position.time_ns = NowNs();
    recording.Write(position.time_ns).Boundary({event, flags, optimizer, {}});
  }
  NoteSteppingBoundary(event, flags, position.time_ns);
}

void EnterScope(wire::Flag scope, wire::Event event, uint32_t flags) {
  ++Depth(scope);
  if (Depth(scope) > 1) return;
  position.scopes |= scope;
  MarkBoundary(event, flags);
}

void LeaveScope(wire::Flag scope, wire::Event event, uint32_t flags, uint64_t optimizer) {
  if (Depth(scope) == 0) return;
  --Depth(scope);
  if (Depth(scope) > 0) return;
  position.scopes &= ~scope;
  MarkBoundary(event, flags, optimizer);
}

bool IsInScope(wire::Flag scope) { return (position.scopes & scope) != 0; }

uint64_t LastBoundaryNs() { return position.time_ns; }

ForwardMark LastForwardMark() { return position.forward; }

void ForgetForwardMark() { position.forward = ForwardMark::kNone; }

void MarkForward(bool with_grad, uint32_t flags) {
  MarkBoundary(with_grad ? wire::Event::kForward : wire::Event::kForwardNoGrad, flags);
  position.forward = with_grad ? ForwardMark::kWithGrad : ForwardMark::kWithoutGrad;
}

}  // namespace stallwatch::shim
