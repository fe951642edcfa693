#include "collector/import/gpu_activity.h"

#include <absl/container/btree_map.h>

#include <tuple>

namespace stallwatch {
namespace {

constexpr int kItemsInRecord = 4096;

}  // namespace

GpuActivity::GpuActivity(const ProfilerEvents& events, const HostMarks& marks)
    : events_(events), marks_(marks), busy_(TrackOfUnion(events.device_events)) {
  for (const DeviceEvent& event : events.device_events) {
    if (event.kind == pb::GpuWork::COPY) copies_by_correlation_[event.correlation] = &event;
  }
  for (const ApiCall& call : events.api_calls) {
    const pb::WaitKind wait = WaitOf(call);
    if (wait == pb::WAIT_NONE) continue;
    waits_.Set(call.start_ns, wait);
    waits_.Set(call.end_ns, pb::WAIT_NONE);
  }
}

const DeviceEvent* GpuActivity::CopyOf(const ApiCall& call) const {
  if (call.kind != ApiCall::kCopy && call.kind != ApiCall::kBlockingCopy) return nullptr;
  const auto found = copies_by_correlation_.find(call.correlation);
  return found != copies_by_correlation_.end() ? found->second : nullptr;
}

// A copy is named as in "Memcpy HtoD (Pageable -> Device)".
bool GpuActivity::HasInName(const DeviceEvent* copy, std::string_view part) const {
  return copy != nullptr && events_.texts[copy->name].find(part) != std::string::npos;
}

pb::WaitKind GpuActivity::WaitOf(const ApiCall& call) const {
  // The waits of another thread, such as a watchdog, hold nothing up. The last call is the profiler's own.
  if (!marks_.working_threads.contains(call.thread) || &call == &events_.api_calls.back())
    return pb::WAIT_NONE;
  if (call.kind == ApiCall::kAllocate || call.kind == ApiCall::kFree) return pb::WAIT_GPU_MEMORY;
  if (call.kind == ApiCall::kSync || call.kind == ApiCall::kBlockingCopy) return pb::WAIT_GPU;
  // Even an asynchronous copy waits if the host's memory is not pinned.
  return HasInName(CopyOf(call), "Pageable") ? pb::WAIT_GPU : pb::WAIT_NONE;
}

bool GpuActivity::Synchronises(const ApiCall& call) const {
  return call.kind != ApiCall::kCopy && WaitOf(call) == pb::WAIT_GPU;
}

absl::flat_hash_map<uint64_t, GpuActivity::Launch> GpuActivity::LaunchesByCorrelation() const {
  absl::flat_hash_map<uint64_t, Launch> launches;
  bool follows_sync = false;
  for (const ApiCall& call : events_.api_calls) {
    if (call.kind == ApiCall::kAllocate || call.kind == ApiCall::kFree) continue;
    if (call.kind != ApiCall::kSync) {
      launches.try_emplace(call.correlation, Launch{call.start_ns, follows_sync});
      follows_sync = false;
    }
    follows_sync |= Synchronises(call);
  }
  return launches;
}

void GpuActivity::WriteWork(Definitions& definitions, const Track<uint32_t>& stacks,
                            const RecordSink& sink) const {
  absl::flat_hash_map<uint64_t, Launch> launches = LaunchesByCorrelation();
  pb::Record record;
  for (const DeviceEvent& event : events_.device_events) {
    pb::GpuWork::Item& item = *record.mutable_gpu_work()->add_items();
    const bool is_host_copy =
        event.kind == pb::GpuWork::COPY && (HasInName(&event, "HtoD") || HasInName(&event, "DtoH"));
    item.set_kind(is_host_copy ? pb::GpuWork::HOST_COPY : event.kind);
    item.set_kernel(definitions.Kernel(events_.texts[event.name]));
    item.set_start_ns(event.start_ns);
    item.set_duration_ns(event.duration_ns());
    item.set_device(event.device);
    item.set_stream(event.stream);
    if (const auto found = launches.find(event.correlation); found != launches.end()) {
      Launch& launch = found->second;
      item.set_launch_ns(launch.time_ns);
      item.set_stack(stacks.At(launch.time_ns));
      item.set_follows_sync(launch.follows_sync);
      launch.follows_sync = false;  // A graph's launch has many items, and only the first follows the sync.
    } else if (event.correlation < events_.first_correlation && !events_.api_calls.empty()) {
      item.set_launch_ns(ProfilerEvents::kStartNs - 1);
    }
    if (record.gpu_work().items_size() < kItemsInRecord && &event != &events_.device_events.back()) continue;
    record.set_time_ns(event.start_ns);
    sink(record);
    record.Clear();
  }
}

void GpuActivity::WriteCalls(const Interval& step, const Track<pb::Phase>& phases,
                             const Track<uint32_t>& stacks, StepTotals& totals,
                             const RecordSink& sink) const {
  absl::btree_map<std::tuple<pb::GpuCall::Kind, uint32_t, pb::Phase>, pb::GpuCall> sums;
  for (const ApiCall& call : StartingIn(events_.api_calls, step)) {
    const pb::Phase phase = phases.At(call.start_ns);
    const auto count = [&](pb::Counter counter, uint64_t value) { totals.counts[{phase, counter}] += value; };
    const auto charge_line = [&](pb::GpuCall::Kind kind, uint64_t bytes) {
      const uint32_t stack = stacks.At(call.start_ns);
      pb::GpuCall& sum = sums[{kind, stack, phase}];
      sum.set_kind(kind);
      sum.set_stack(stack);
      sum.set_phase(phase);
      sum.set_count(sum.count() + 1);
      sum.set_bytes(sum.bytes() + bytes);
    };
    const auto add_call = [&](pb::GpuCall::Kind kind, pb::Counter counter) {
      count(counter, 1);
      charge_line(kind, 0);
    };
    const DeviceEvent* copy = CopyOf(call);
    const auto add_copy = [&](pb::GpuCall::Kind kind, pb::Counter counter) {
      count(counter, copy->bytes);
      charge_line(kind, copy->bytes);
    };
    if (call.kind == ApiCall::kLaunch || call.kind == ApiCall::kGraphLaunch) count(pb::COUNTER_LAUNCHES, 1);
    if (call.kind == ApiCall::kCopy || call.kind == ApiCall::kBlockingCopy) count(pb::COUNTER_COPIES, 1);
    if (HasInName(copy, "HtoD")) add_copy(pb::GpuCall::COPY_TO_DEVICE, pb::COUNTER_BYTES_TO_DEVICE);
    if (HasInName(copy, "DtoH")) add_copy(pb::GpuCall::COPY_TO_HOST, pb::COUNTER_BYTES_TO_HOST);
    if (HasInName(copy, "DtoD")) count(pb::COUNTER_BYTES_ON_DEVICE, copy->bytes);
    if (call.kind == ApiCall::kAllocate) add_call(pb::GpuCall::ALLOCATE, pb::COUNTER_ALLOCATIONS);
    if (call.kind == ApiCall::kFree) add_call(pb::GpuCall::FREE, pb::COUNTER_FREES);
    if (Synchronises(call)) add_call(pb::GpuCall::SYNC, pb::COUNTER_SYNCS);
  }
  pb::Record record = NewRecord(0, step.end_ns);
  for (const auto& [key, sum] : sums) {
    *record.mutable_gpu_call() = sum;
    sink(record);
  }
}

}  // namespace stallwatch
