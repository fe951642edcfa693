// Guards the tables of a profile, since backward runs on a thread for each device.
#pragma once

#include <sched.h>

#include <atomic>

namespace stallwatch::shim {

inline constinit std::atomic<bool> is_profile_locked{false};

class ProfileLock {
 public:
  ProfileLock() {
    while (is_profile_locked.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  ~ProfileLock() { is_profile_locked.store(false, std::memory_order_release); }
};

}  // namespace stallwatch::shim
