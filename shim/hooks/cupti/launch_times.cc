#include "shim/hooks/cupti/launch_times.h"

#include <algorithm>
#include <atomic>

#include "proto/shared_memory.h"
#include "shim/hooks/cupti/api.h"

namespace stallwatch::shim {
namespace {

// These are the driver's calls and not the runtime's, since cuBLAS, cuDNN, NCCL and Triton use them too. A
// runtime call shares their id.
#define STALLWATCH_CALL(name, suffix) CUPTI_DRIVER_TRACE_CBID_##name, CUPTI_DRIVER_TRACE_CBID_##name##suffix
constexpr CUpti_CallbackId kLaunchCalls[] = {
    STALLWATCH_CALL(cuLaunchKernel, _ptsz),
    STALLWATCH_CALL(cuLaunchKernelEx, _ptsz),
    STALLWATCH_CALL(cuLaunchCooperativeKernel, _ptsz),
    STALLWATCH_CALL(cuGraphLaunch, _ptsz),
    STALLWATCH_CALL(cuMemcpyAsync, _ptsz),
    STALLWATCH_CALL(cuMemcpyHtoDAsync_v2, _ptsz),
    STALLWATCH_CALL(cuMemcpyDtoHAsync_v2, _ptsz),
    STALLWATCH_CALL(cuMemcpyDtoDAsync_v2, _ptsz),
    STALLWATCH_CALL(cuMemcpy2DAsync_v2, _ptsz),
    STALLWATCH_CALL(cuMemcpyPeerAsync, _ptsz),
    STALLWATCH_CALL(cuMemcpy3DPeerAsync, _ptsz),
    STALLWATCH_CALL(cuMemcpyHtoD_v2, _ptds),
    STALLWATCH_CALL(cuMemcpyDtoH_v2, _ptds),
    STALLWATCH_CALL(cuMemcpyDtoD_v2, _ptds),
    STALLWATCH_CALL(cuMemsetD8Async, _ptsz),
    STALLWATCH_CALL(cuMemsetD32Async, _ptsz),
};
#undef STALLWATCH_CALL

// Every CUDA call takes an id, about ten for each launch, and a launch waits here until its record comes.
constexpr int kPlaceBits = 18;
constexpr int kTimeBits = 46;  // The time wraps after 19 hours.
constexpr uint64_t kTimeMask = (uint64_t{1} << kTimeBits) - 1;

// An entry is one word, so that it cannot tear.
struct LaunchEntry {
  uint64_t time_ns : kTimeBits;
  uint64_t follows_sync : 1;
  uint64_t has_origin : 1;
  uint64_t is_graph : 1;
  uint64_t is_awaited : 1;
  uint64_t lap : 32 - kPlaceBits;  // the id's upper bits
};

constinit std::atomic<LaunchEntry> launch_entries[1 << kPlaceBits] = {};
constinit std::atomic<uint64_t> launch_stacks[1 << kPlaceBits] = {};
constinit std::atomic<uint32_t> launch_calls[1 << kPlaceBits] = {};
// A launch's record enters its buffer at some time before the call returns, which is noted here.
constinit std::atomic<uint64_t> launch_ends[1 << kPlaceBits] = {};
constinit std::atomic<uint64_t> callbacks_off_ns{0};
constinit std::atomic<uint32_t> newest_id{0};
constinit uint32_t oldest_awaited_id = 0;
constinit std::atomic<bool> synced{false};
static_assert(std::atomic<LaunchEntry>::is_always_lock_free);

void OnCall(void*, CUpti_CallbackDomain domain, CUpti_CallbackId function, const void* data) {
  // Other domains, such as that of CUPTI's own fatal errors, pass other structures.
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || data == nullptr) return;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  const size_t place = call.correlationId % std::size(launch_entries);
  const bool begins = call.callbackSite == CUPTI_API_ENTER;
  launch_ends[place].store(begins ? UINT64_MAX : NowNs(), std::memory_order_relaxed);
  if (!begins) return;
  const bool follows_sync = synced.load(std::memory_order_relaxed);
  if (follows_sync) synced.store(false, std::memory_order_relaxed);
  const LaunchOrigin origin = origin_of_launch();
  const bool has_origin = origin.stack != 0 || origin.call != 0;
  if (has_origin) {
    launch_stacks[place].store(origin.stack, std::memory_order_relaxed);
    launch_calls[place].store(origin.call, std::memory_order_relaxed);
  }
  const bool is_graph = function == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch ||
                        function == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz;
  launch_entries[place].store({.time_ns = NowNs() & kTimeMask,
                               .follows_sync = follows_sync,
                               .has_origin = has_origin,
                               .is_graph = is_graph,
                               .is_awaited = 1,
                               .lap = call.correlationId >> kPlaceBits},
                              std::memory_order_release);
  newest_id.store(call.correlationId, std::memory_order_relaxed);
}

std::optional<LaunchEntry> FindEntry(uint32_t correlation) {
  const LaunchEntry entry =
      launch_entries[correlation % std::size(launch_entries)].load(std::memory_order_acquire);
  return entry.time_ns != 0 && entry.lap == correlation >> kPlaceBits ? std::optional(entry) : std::nullopt;
}

uint64_t TimeOf(const LaunchEntry& entry) {
  const uint64_t now_ns = NowNs();
  return now_ns - ((now_ns - entry.time_ns) & kTimeMask);
}

LaunchCall CallOf(uint32_t correlation, const LaunchEntry& entry) {
  LaunchCall call{TimeOf(entry), launch_ends[correlation % std::size(launch_ends)].load()};
  // The end of a call goes unseen if the callbacks were switched off during it.
  if (const uint64_t off_ns = callbacks_off_ns; call.begin_ns <= off_ns)
    call.end_ns = std::min(call.end_ns, off_ns);
  return call;
}

}  // namespace

int SubscribeToLaunches(CUpti_SubscriberHandle* subscriber) {
  return cupti.cuptiSubscribe(subscriber, OnCall, nullptr);
}

void EnableLaunchCallbacks(CUpti_SubscriberHandle subscriber, bool on) {
  synced.store(false, std::memory_order_relaxed);
  // An older CUPTI refuses the calls that it does not know, which its driver never sees either.
  for (const CUpti_CallbackId call : kLaunchCalls) {
    cupti.cuptiEnableCallback(on ? 1 : 0, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, call);
  }
  if (!on) callbacks_off_ns = NowNs();
}

void NoteSyncForLaunchTimes() { synced.store(true, std::memory_order_relaxed); }

LaunchTime TakeLaunchTime(uint32_t correlation) {
  std::optional<LaunchEntry> entry = FindEntry(correlation);
  if (!entry) return {};
  const size_t place = correlation % std::size(launch_entries);
  entry->is_awaited = entry->is_graph;
  launch_entries[place].store(*entry, std::memory_order_relaxed);
  LaunchTime launch{TimeOf(*entry), entry->follows_sync != 0};
  if (entry->has_origin != 0) {
    launch.origin = {launch_stacks[place].load(std::memory_order_relaxed),
                     launch_calls[place].load(std::memory_order_relaxed)};
  }
  return launch;
}

std::optional<LaunchCall> FirstAwaitedLaunch(uint64_t settled_ns, uint64_t before_ns) {
  const uint32_t newest = newest_id.load(std::memory_order_relaxed);
  // Ids wrap, and threads may store theirs out of order.
  const auto are_left = [&](uint32_t id) { return static_cast<int32_t>(newest - id); };
  if (are_left(oldest_awaited_id) >= 1 << kPlaceBits) oldest_awaited_id = newest - (1 << kPlaceBits) + 1;
  for (uint32_t id = oldest_awaited_id; are_left(id) >= 0; ++id) {
    const std::optional<LaunchEntry> entry = FindEntry(id);
    if (!entry) continue;
    const LaunchCall call = CallOf(id, *entry);
    if (call.begin_ns >= before_ns) break;
    oldest_awaited_id = id;
    if (entry->is_awaited != 0 && call.end_ns >= settled_ns) return call;
  }
  return std::nullopt;
}

}  // namespace stallwatch::shim
