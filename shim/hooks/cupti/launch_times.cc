#include "shim/hooks/cupti/launch_times.h"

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
constexpr int kTimeBits = 49;  // The time wraps after six days.
constexpr uint64_t kTimeMask = (uint64_t{1} << kTimeBits) - 1;

// An entry is one word, so that it cannot tear.
struct LaunchEntry {
  uint64_t time_ns : kTimeBits;
  uint64_t follows_sync : 1;
  uint64_t lap : 32 - kPlaceBits;  // the id's upper bits
};

constinit std::atomic<LaunchEntry> launch_entries[1 << kPlaceBits] = {};
constinit std::atomic<bool> synced{false};
static_assert(std::atomic<LaunchEntry>::is_always_lock_free);

void OnCall(void*, CUpti_CallbackDomain domain, CUpti_CallbackId, const void* data) {
  // Other domains, such as that of CUPTI's own fatal errors, pass other structures.
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || data == nullptr) return;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite != CUPTI_API_ENTER) return;
  const bool follows_sync = synced.load(std::memory_order_relaxed);
  if (follows_sync) synced.store(false, std::memory_order_relaxed);
  const LaunchEntry entry{NowNs() & kTimeMask, follows_sync, call.correlationId >> kPlaceBits};
  launch_entries[call.correlationId % std::size(launch_entries)].store(entry, std::memory_order_relaxed);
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
}

void NoteSyncForLaunchTimes() { synced.store(true, std::memory_order_relaxed); }

LaunchTime FindLaunchTime(uint32_t correlation) {
  const LaunchEntry entry =
      launch_entries[correlation % std::size(launch_entries)].load(std::memory_order_relaxed);
  if (entry.time_ns == 0 || entry.lap != correlation >> kPlaceBits) return {};
  const uint64_t now_ns = NowNs();
  return {now_ns - ((now_ns - entry.time_ns) & kTimeMask), entry.follows_sync != 0};
}

}  // namespace stallwatch::shim
