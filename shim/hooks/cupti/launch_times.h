// When each piece of GPU work was launched. An activity record has only an id, which a callback gives a time.
#pragma once

#include <cstdint>

struct CUpti_Subscriber_st;

namespace stallwatch::shim {

struct LaunchTime {
  uint64_t ns = 0;  // 0: unknown
  bool follows_sync = false;
};

// Returns a CUptiResult.
int SubscribeToLaunches(CUpti_Subscriber_st** subscriber);
void EnableLaunchCallbacks(CUpti_Subscriber_st* subscriber, bool on);

void NoteSyncForLaunchTimes();
LaunchTime FindLaunchTime(uint32_t correlation);

}  // namespace stallwatch::shim
