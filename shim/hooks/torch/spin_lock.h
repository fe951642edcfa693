// Guards tables that several threads change for a moment. The holder must neither block nor ask for the GIL.
#pragma once

#include <sched.h>

#include <atomic>

#include "shim/core/export.h"

namespace stallwatch::shim {

template <std::atomic<bool>& is_locked>
class SpinLock {
 public:
  SpinLock() {
    while (is_locked.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  ~SpinLock() { is_locked.store(false, std::memory_order_release); }
};

// This guards the tables of a profile, since backward runs on a thread for each device.
inline constinit std::atomic<bool> is_profile_locked{false};
using ProfileLock = SpinLock<is_profile_locked>;

// This guards the tables in memory/. It may be taken under the lock of one of PyTorch's allocators.
inline constinit std::atomic<bool> is_memory_locked{false};
// A signal handler that calls `exit` frees tensors, perhaps while the code that it interrupted has the lock.
inline STALLWATCH_THREAD_LOCAL bool is_in_memory_lock = false;

class MemoryLock {
  struct Flag {
    Flag() { is_in_memory_lock = true; }
    ~Flag() { is_in_memory_lock = false; }
  };

  Flag flag_;
  SpinLock<is_memory_locked> lock_;
};

}  // namespace stallwatch::shim
