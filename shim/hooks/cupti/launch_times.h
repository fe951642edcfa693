// Learns when each piece of GPU work was launched. CUPTI's record of the work has only an id for its launch,
// so a callback notes the time of each id.
#pragma once

#include <cstdint>

#include "shim/core/callback.h"

struct CUpti_Subscriber_st;

namespace stallwatch::shim {

struct LaunchTime {
  uint64_t ns = 0;  // This is 0 if the time is unknown.
  bool follows_sync = false;
  uint64_t stack = 0;
};

// Gives the stack of the calling thread's launch, or 0.
inline constinit Callback<uint64_t()> stack_of_launch;

// Becomes CUPTI's one subscriber. Returns a CUptiResult.
int SubscribeToLaunches(CUpti_Subscriber_st** subscriber);
void EnableLaunchCallbacks(CUpti_Subscriber_st* subscriber, bool on);

void NoteSyncForLaunchTimes();
// Call this for each record that arrives. Only one thread may call it, and the next function.
LaunchTime TakeLaunchTime(uint32_t correlation);

// Returns the time of the first launch that is still without its record, or `before_ns` if no earlier one is.
// Launches before `settled_ns` are no longer waited for. It is never known whether all of a graph's records
// have come.
uint64_t FirstAwaitedLaunchNs(uint64_t settled_ns, uint64_t before_ns);

}  // namespace stallwatch::shim
