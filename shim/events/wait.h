// Times a call that may block, and shows it to the collector while it does.
//
// The kind of wait stands in the thread's slot during the call, so that a sample can tell what a hung thread
// waits for. Afterwards the time is added to a counter, and a long wait also gets a record with its stack.
#pragma once

#include "shim/core/thread.h"

namespace stallwatch::shim {

void RecordLongWait(wire::WaitKind kind, uint64_t end_ns, uint64_t duration_ns);

// Reads the clock that suits the kind of wait. Most calls of these five kinds do not block, and two precise
// readings would cost more than some of them. The kernel's tick costs a fifth as much. It rounds a wait up or
// down at random, so sums are still right.
[[gnu::always_inline]] inline uint64_t WaitClockNs(wire::WaitKind kind) {
  using enum wire::WaitKind;
  if (kind != kLock && kind != kPoll && kind != kIo && kind != kNetwork && kind != kChild) return NowNs();
  timespec tick;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &tick);
  return tick.tv_sec * kSecond + tick.tv_nsec;
}

// Returns the time at which the wait begins.
[[gnu::always_inline]] inline uint64_t BeginWait(SharedThread& slot, wire::WaitKind kind, int descriptor) {
  slot.wait_descriptor.store(descriptor, std::memory_order_relaxed);
  slot.wait.store(kind, std::memory_order_relaxed);
  return WaitClockNs(kind);
}

[[gnu::always_inline]] inline void EndWait(SharedThread& slot, wire::WaitKind kind, uint64_t begin_ns) {
  // A stack costs about a microsecond, which is under 1% of such a wait.
  constexpr uint64_t kLongWait = 200 * kMicrosecond;

  const uint64_t end_ns = WaitClockNs(kind);
  slot.wait.store(wire::WaitKind::kNone, std::memory_order_relaxed);
  Count(static_cast<uint32_t>(kind), end_ns - begin_ns);
  if (end_ns - begin_ns >= kLongWait) RecordLongWait(kind, end_ns, end_ns - begin_ns);
}

// Makes the call and times it. The thread must have a slot. Nothing with a destructor may be held across
// `call`, since thread cancellation unwinds through here.
template <typename Call>
[[gnu::always_inline]] inline auto TimeWait(wire::WaitKind kind, int descriptor, Call call) {
  SharedThread* const slot = this_thread.shared;
  // A wait within another, as when a CUDA call polls, is timed as part of the outer one.
  if (slot->wait.load(std::memory_order_relaxed) != wire::WaitKind::kNone) return call();
  const uint64_t begin_ns = BeginWait(*slot, kind, descriptor);
  const auto result = call();
  if (this_thread.shared == slot)
    EndWait(*slot, kind, begin_ns);  // The slot is gone if a signal handler forked.
  return result;
}

}  // namespace stallwatch::shim
