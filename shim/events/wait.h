// Times a call that may block, and shows it to the collector while it does.
#pragma once

#include "shim/core/thread.h"

namespace stallwatch::shim {

void RecordLongWait(wire::WaitKind kind, uint64_t end_ns, uint64_t duration_ns);

// Most of these calls do not block, and two precise readings would cost more than some of them. The kernel's
// tick is a fifth of the price. It rounds a wait up or down at random, so sums are still right.
[[gnu::always_inline]] inline uint64_t WaitClockNs(wire::WaitKind kind) {
  using enum wire::WaitKind;
  if (kind != kLock && kind != kPoll && kind != kIo && kind != kNetwork && kind != kChild) return NowNs();
  timespec tick;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &tick);
  return tick.tv_sec * kSecond + tick.tv_nsec;
}

// Returns the time.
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

// Needs a slot. Holds nothing with a destructor across `call`, since thread cancellation unwinds through
// here.
template <typename Call>
[[gnu::always_inline]] inline auto TimeWait(wire::WaitKind kind, int descriptor, Call call) {
  SharedThread* const slot = this_thread.shared;
  // The outer wait has the time: a CUDA call that polls, say.
  if (slot->wait.load(std::memory_order_relaxed) != wire::WaitKind::kNone) return call();
  const uint64_t begin_ns = BeginWait(*slot, kind, descriptor);
  const auto result = call();
  if (this_thread.shared == slot) EndWait(*slot, kind, begin_ns);  // else a signal handler forked
  return result;
}

}  // namespace stallwatch::shim
