// Learns when each piece of GPU work was launched. CUPTI's record of the work has only an id for its launch,
// so a callback notes the time of each id.
#pragma once

#include <cstdint>

struct CUpti_Subscriber_st;

namespace stallwatch::shim {

struct LaunchTime {
  uint64_t ns = 0;  // This is 0 if the time is unknown.
  bool follows_sync = false;
};

// Becomes CUPTI's one subscriber. Returns a CUptiResult.
int SubscribeToLaunches(CUpti_Subscriber_st** subscriber);
void EnableLaunchCallbacks(CUpti_Subscriber_st* subscriber, bool on);

void NoteSyncForLaunchTimes();
LaunchTime FindLaunchTime(uint32_t correlation);

}  // namespace stallwatch::shim
