#include "collector/import/merged_ranks.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace stallwatch {
namespace {

uint32_t ProcessOf(const ProfilerEvents& events, TextId thread) {
  const auto found = events.process_of_thread.find(thread);
  return found != events.process_of_thread.end() ? found->second : 0;
}

// A file that was edited may have a stray annotation under another pid, which makes no rank.
bool HasSeveralRanks(const ProfilerEvents& events) {
  if (events.pids.size() < 2) return false;
  std::set<uint32_t> computing;
  for (const HostEvent& event : events.operators) {
    if (!event.is_annotation) computing.insert(ProcessOf(events, event.thread));
  }
  return computing.size() > 1;
}

// In a file that was sorted by time, a process is followed by the work of any GPU, and not only by that of
// its own.
bool KeepsOrderOfRanks(const ProfilerEvents& events) {
  std::map<uint32_t, uint32_t> device_of_process;
  size_t strays = 0;
  for (const DeviceEvent& event : events.device_events) {
    const auto own =
        device_of_process.try_emplace(ProcessOf(events, event.thread_before), event.device).first;
    if (own->second != event.device) ++strays;
  }
  return 10 * strays <= events.device_events.size();
}

}  // namespace

std::vector<ProfilerEvents> SplitMergedRanks(ProfilerEvents merged) {
  std::vector<ProfilerEvents> ranks;
  if (!HasSeveralRanks(merged)) {
    ranks.push_back(std::move(merged));
    return ranks;
  }
  if (!KeepsOrderOfRanks(merged)) {
    merged.device_events.clear();
    merged.read_problems.emplace_back(
        "merges several ranks, and does not say whose each kernel is, so those are left out; name each "
        "rank's own file");
  }
  const std::vector<HostEvent> operators = std::exchange(merged.operators, {});
  const std::vector<HostEvent> python_calls = std::exchange(merged.python_calls, {});
  const std::vector<ApiCall> api_calls = std::exchange(merged.api_calls, {});
  const std::vector<DeviceEvent> device_events = std::exchange(merged.device_events, {});
  merged.gpu_memory.clear();
  merged.world_size = std::max<uint32_t>(merged.world_size, merged.pids.size());

  ranks.assign(merged.pids.size(), merged);
  for (uint32_t index = 0; index < ranks.size(); ++index) {
    ranks[index].rank = index;
    ranks[index].pid = merged.pids[index];
    if (index > 0) ranks[index].read_problems.clear();
  }
  const auto owner = [&](TextId thread) -> ProfilerEvents& { return ranks[ProcessOf(merged, thread)]; };
  for (const HostEvent& event : operators) owner(event.thread).operators.push_back(event);
  for (const HostEvent& event : python_calls) owner(event.thread).python_calls.push_back(event);
  for (const ApiCall& call : api_calls) owner(call.thread).api_calls.push_back(call);
  for (const DeviceEvent& event : device_events) owner(event.thread_before).device_events.push_back(event);
  return ranks;
}

}  // namespace stallwatch
