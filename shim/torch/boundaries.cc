#include "shim/torch/boundaries.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "shim/core/step_clock.h"
#include "shim/core/thread.h"
#include "shim/cuda/phase.h"
#include "shim/python/own_stack.h"
#include "shim/torch/api.h"
#include "shim/torch/training_threads.h"

namespace stallwatch::shim {
namespace {

enum class Forward : uint8_t { kUnmarked, kMarkedWithoutGrad, kMarked };

struct Position {
  uint64_t time_ns = 0;
  uint64_t sequence_number = 0;
  uint32_t scopes = 0;
  uint16_t depths[5] = {};
  Forward forward = Forward::kUnmarked;
  StepClock clock;
};

STALLWATCH_THREAD_LOCAL Position position;

// What earlier boundaries have reported: of each thread's own waits, and of all threads' GPU calls.
constinit uint64_t reported_waits[SharedProcess::kMaxThreads][wire::kFirstCallCounter] = {};
constinit std::atomic<uint64_t> reported_gpu_calls[wire::kCounterEnd] = {};

uint16_t& Depth(wire::Flag scope) { return position.depths[std::countr_zero<uint32_t>(scope)]; }

std::span<const uint64_t> TakeCounts(std::span<uint64_t, wire::kCounterEnd> counts) {
  has_counted.exchange(false, std::memory_order_acquire);
  uint64_t any = 0;
  for (uint32_t counter = 0; counter < wire::kFirstCallCounter; ++counter) {
    const uint64_t total = this_thread.shared->counters[counter].load(std::memory_order_relaxed);
    any |= counts[counter] = total - std::exchange(reported_waits[this_thread.index][counter], total);
  }
  // Backward launches on PyTorch's own threads.
  const std::span<const SharedThread> threads = shared_process->UsedThreads();
  for (uint32_t counter = wire::kFirstCallCounter; counter < wire::kCounterEnd; ++counter) {
    uint64_t total = 0;
    for (const SharedThread& thread : threads) {
      total += thread.counters[counter].load(std::memory_order_relaxed);
    }
    any |= counts[counter] = total - reported_gpu_calls[counter].load(std::memory_order_relaxed);
    reported_gpu_calls[counter].store(total, std::memory_order_relaxed);
  }
  return any != 0 ? counts : std::span<const uint64_t>();
}

// It reads the precise clock, since other records come just before it.
[[gnu::noinline]] void WriteWithCounts(wire::Event event, uint32_t flags, uint64_t optimizer) {
  const Recording recording;
  if (!recording) return;
  if (follows_gpu.load(std::memory_order_relaxed)) flags |= NoteGpuBoundary(recording, event, flags);
  uint64_t counts[wire::kCounterEnd];
  const bool has_counts = has_counted.load(std::memory_order_relaxed);
  recording.Write(position.time_ns = NowNs())
      .Boundary({event, flags, optimizer, has_counts ? TakeCounts(counts) : std::span<const uint64_t>()});
}

// Some versions run a compiled graph as a module, also an optimizer's. That is no forward pass.
STALLWATCH_COLD bool IsGraphModuleCall() {
  PythonFrame frames[3];
  return std::ranges::any_of(WalkOwnStack(frames), [](const PythonFrame& frame) {
    return FileContains(frame, "/fx/graph_module.py");
  });
}

STALLWATCH_COLD bool HasPythonCaller() {
  PythonFrame caller[1];
  return !WalkOwnStack(caller).empty();
}

}  // namespace

STALLWATCH_HOT [[gnu::noinline, gnu::flatten]] void MarkBoundary(wire::Event event, uint32_t flags,
                                                                 uint64_t optimizer) {
  position.forward = Forward::kUnmarked;
  if (this_thread.recording) [[unlikely]] {
    return;
  }
  const uint64_t sequence_number = torch.next_sequence_number();
  const bool graph_grew = std::exchange(position.sequence_number, sequence_number) != sequence_number;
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
    recording.Write(position.time_ns = position.clock.NowNs()).Boundary({event, flags, optimizer, {}});
  }
  NoteSteppingBoundary(event, flags, position.time_ns);
}

void EnterScope(wire::Flag scope, wire::Event event, uint32_t flags) {
  if (Depth(scope)++ != 0) return;
  position.scopes |= scope;
  MarkBoundary(event, flags);
}

void LeaveScope(wire::Flag scope, wire::Event event, uint32_t flags, uint64_t optimizer) {
  if (Depth(scope) == 0 || --Depth(scope) != 0) return;
  position.scopes &= ~scope;
  MarkBoundary(event, flags, optimizer);
}

bool IsInScope(wire::Flag scope) { return (position.scopes & scope) != 0; }

uint64_t LastBoundaryNs() { return position.time_ns; }

STALLWATCH_HOT void NoteModuleCall() {
  if (position.forward == Forward::kMarked) return;
  // Modules called there are transforms, or recomputation.
  if ((position.scopes & (wire::kInData | wire::kInBackward)) != 0 || !IsSteppingThread()) return;
  const bool with_grad = torch.grad_enabled();
  if (!with_grad && position.forward == Forward::kMarkedWithoutGrad) return;
  // `len(tensor)` and others ask the same question.
  static constinit LastingFunction module_call("", "_call_impl");
  if (module_call.FindFrame(1) == 0 && HasPythonCaller()) return;
  if (!with_grad && IsInScope(wire::kInCompiled) && IsGraphModuleCall()) return;
  MarkBoundary(with_grad ? wire::Event::kForward : wire::Event::kForwardNoGrad);
  position.forward = with_grad ? Forward::kMarked : Forward::kMarkedWithoutGrad;
}

void ResetBoundariesAfterFork() {
  position = {};
  for (auto& thread : reported_waits) {
    for (uint64_t& total : thread) total = 0;
  }
  for (std::atomic<uint64_t>& total : reported_gpu_calls) total = 0;
}

}  // namespace stallwatch::shim
