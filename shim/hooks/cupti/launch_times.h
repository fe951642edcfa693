// Learns when each piece of GPU work was launched. CUPTI's record of the work has only an id for its launch,
// so a callback notes the time of each id.
#pragma once

#include <cstdint>
#include <optional>

#include "shim/core/callback.h"
#include "shim/events/launch_origin.h"

struct CUpti_Subscriber_st;

namespace stallwatch::shim {

struct LaunchTime {
  uint64_t ns = 0;  // This is 0 if the time is unknown.
  bool follows_sync = false;
  LaunchOrigin origin;
};

// Gives the origin of the calling thread's launch, if that is known.
inline constinit Callback<LaunchOrigin()> origin_of_launch;

// Becomes CUPTI's one subscriber. Returns a CUptiResult.
int SubscribeToLaunches(CUpti_Subscriber_st** subscriber);
void EnableLaunchCallbacks(CUpti_Subscriber_st* subscriber, bool on);

void NoteSyncForLaunchTimes();
// Call this for each record that arrives. Only one thread may call it, and the next function.
LaunchTime TakeLaunchTime(uint32_t correlation);

struct LaunchCall {
  uint64_t begin_ns;
  uint64_t end_ns;  // This is UINT64_MAX until the call returns.
};

// Returns the first launch before `before_ns` that is still without its record. Those that had returned by
// `settled_ns` are no longer waited for. It is never known whether all of a graph's records have come.
std::optional<LaunchCall> FirstAwaitedLaunch(uint64_t settled_ns, uint64_t before_ns);

}  // namespace stallwatch::shim
