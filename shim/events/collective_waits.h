// Lets the wrappers of libc's condition variables tell a wait for a collective from a wait for a lock.
//
// Python's own locks are semaphores, so a thread that waits on a condition while Gloo is at work waits for
// Gloo. The hooks of Gloo keep these two variables.
#pragma once

#include <atomic>
#include <cstdint>

#include "proto/wire.h"
#include "shim/core/export.h"

namespace stallwatch::shim {

// The collectives that are queued or running on the host. It is written under a GroupsLock.
inline constinit std::atomic<uint32_t> running_collectives{0};

// Whether the calling thread is waiting for a send or a receive.
inline STALLWATCH_THREAD_LOCAL bool awaits_transfer = false;

inline wire::WaitKind ConditionWaitKind() {
  const bool at_work = awaits_transfer || running_collectives.load(std::memory_order_relaxed) > 0;
  return at_work ? wire::WaitKind::kCollective : wire::WaitKind::kLock;
}

}  // namespace stallwatch::shim
