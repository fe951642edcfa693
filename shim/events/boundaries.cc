#include "shim/events/boundaries.h"

#include <utility>

#include "shim/core/handlers.h"
#include "shim/core/plain_boundary.h"
#include "shim/core/thread.h"
#include "shim/events/training_threads.h"

namespace stallwatch::shim {
namespace {

struct Position {
  uint64_t time_ns = 0;
  uint64_t sequence_number = 0;
  uint32_t scopes = 0;
  ForwardMark forward = ForwardMark::kNone;
};

STALLWATCH_THREAD_LOCAL Position position;

// The totals that earlier boundaries have reported, of each thread's own waits and of all threads' GPU calls.
constinit uint64_t reported_waits[SharedProcess::kMaxThreads][wire::kFirstCallCounter] = {};
constinit std::atomic<uint64_t> reported_gpu_calls[wire::kCounterEnd] = {};

// Calls are summed over all threads, because a backward pass launches from PyTorch's own.
uint64_t TakeCalls(uint32_t counter) {
  uint64_t total = 0;
  for (const SharedThread& thread : shared_process->UsedThreads())
    total += thread.counters[counter].load(std::memory_order_relaxed);
  const uint64_t reported = reported_gpu_calls[counter].load(std::memory_order_relaxed);
  reported_gpu_calls[counter].store(total, std::memory_order_relaxed);
  return total - reported;
}

STALLWATCH_HOT [[gnu::noinline]] uint64_t TakeLaunches() {
  has_counted_launch.exchange(false, std::memory_order_acquire);
  return TakeCalls(wire::kLaunches);
}

[[gnu::noinline]] void WriteWithCounts(const PlainBoundary& boundary) {
  has_counted.exchange(false, std::memory_order_acquire);
  uint64_t counts[wire::kCounterEnd];
  for (uint32_t counter = 0; counter < wire::kFirstCallCounter; ++counter) {
    const uint64_t total = this_thread.shared->counters[counter].load(std::memory_order_relaxed);
    counts[counter] = total - std::exchange(reported_waits[this_thread.index][counter], total);
  }
  for (uint32_t counter = wire::kFirstCallCounter; counter < wire::kCounterEnd; ++counter)
    counts[counter] = TakeCalls(counter);
  counts[wire::kLaunches] += boundary.launches;
  RecordWriter(this_thread.shared->ring, this_thread.scratch->record, boundary.time_ns)
      .Boundary({boundary.event, boundary.flags, boundary.optimizer, counts});
}

// Returns the flags that the hooks of the GPU add.
STALLWATCH_HOT [[gnu::noinline]] uint32_t AskGpuHooks(wire::Event event, uint32_t flags) {
  const Recording recording;
  return recording ? on_gpu_boundary(recording, event, flags) : 0;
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
  if (follows_gpu.load(std::memory_order_relaxed)) [[unlikely]] {
    flags |= AskGpuHooks(event, flags);
  }
  if (const BriefRecording recording; recording) [[likely]] {
    position.time_ns = NowNs();
    PlainBoundary boundary{position.time_ns, event, flags, optimizer};
    if (has_counted_launch.load(std::memory_order_relaxed)) [[unlikely]] {
      boundary.launches = TakeLaunches();
    }
    if (has_counted.load(std::memory_order_relaxed) ||
        !WritePlainBoundary(this_thread.shared->ring, boundary)) [[unlikely]] {
      WriteWithCounts(boundary);
    }
  }
  if (position.time_ns >= next_gpu_mark_ns.load(std::memory_order_relaxed)) [[unlikely]] {
    mark_gpu(event, position.time_ns);
  }
  if (follows_memory.load(std::memory_order_relaxed)) [[unlikely]] {
    on_memory_boundary(event, flags);
  }
  NoteSteppingBoundary(event, flags, position.time_ns);
}

void EnterScope(wire::Flag scope, wire::Event event, uint32_t flags) {
  position.scopes |= scope;
  MarkBoundary(event, flags);
}

void LeaveScope(wire::Flag scope, wire::Event event, uint32_t flags, uint64_t optimizer) {
  // A process that was forked inside the scope has not entered it.
  if (!IsInScope(scope)) [[unlikely]] {
    return;
  }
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
