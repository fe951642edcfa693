#include "collector/import/rank_records.h"

#include <absl/container/btree_map.h>

#include <tuple>

#include "collector/import/host_phases.h"
#include "collector/import/stack_track.h"
#include "collector/steps/gpu_step_assembler.h"
#include "collector/steps/step_totals.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxGroups = 32;
constexpr int kItemsInRecord = 4096;

// Time and calls, by name and stack.
using OperatorSums = absl::btree_map<std::pair<TextId, uint32_t>, std::pair<uint64_t, uint64_t>>;

class Converter {
 public:
  Converter(const ProfilerEvents& events, Definitions& definitions, bool with_detail)
      : events_(events),
        definitions_(definitions),
        with_detail_(with_detail),
        host_(FindHostPhases(events)),
        stacks_(FindStacks(events, host_, definitions)),
        gpu_steps_(
            0, [&](uint32_t kernel) { return definitions.KernelName(kernel); },
            [this](const pb::Record& record) { *chunk_.add_records() = record; }, SIZE_MAX) {}

  std::vector<std::string> Convert();

 private:
  pb::Record& NewRecord(uint64_t time_ns);
  void FindWaits();
  void AddGpuWork();
  void AddStep(const Interval& step, bool starts_training, bool unfinished);
  void AddApiCalls(const Interval& step, StepTotals& totals);
  void AddSamples(const Interval& step);
  void AddSample(const Interval& time, uint32_t stack, pb::Phase phase, pb::WaitKind kind);
  void AddOperators(const Interval& step, uint64_t backward_ns);
  void AddGroups(const OperatorSums& sums, pb::NodeProfile& profile) const;
  void AddGauges(const Interval& step);
  const DeviceEvent* CopyOf(const ApiCall& call) const;
  bool Is(const DeviceEvent* copy, std::string_view direction) const;
  pb::WaitKind WaitOf(const ApiCall& call) const;

  const ProfilerEvents& events_;
  Definitions& definitions_;
  bool with_detail_;
  HostPhases host_;
  Track<uint32_t> stacks_;
  Track<pb::WaitKind> waits_;
  Track<bool> gpu_busy_;
  absl::flat_hash_map<uint64_t, const DeviceEvent*> copies_;  // by correlation
  absl::btree_map<uint32_t, uint32_t> makers_;                // stacks, by sequence number
  GpuStepAssembler gpu_steps_;
  pb::Chunk chunk_;
};

pb::Record& Converter::NewRecord(uint64_t time_ns) {
  pb::Record& record = *chunk_.add_records();
  record.set_time_ns(time_ns);
  return record;
}

const DeviceEvent* Converter::CopyOf(const ApiCall& call) const {
  const auto found = copies_.find(call.correlation);
  const bool copies = call.kind == ApiCall::kCopy || call.kind == ApiCall::kBlockingCopy;
  return copies && found != copies_.end() ? found->second : nullptr;
}

bool Converter::Is(const DeviceEvent* copy, std::string_view direction) const {
  return copy != nullptr && events_.texts[copy->name].find(direction) != std::string::npos;
}

pb::WaitKind Converter::WaitOf(const ApiCall& call) const {
  // Another thread's waits, such as a watchdog's, hold nothing up. The last one is the profiler's own.
  if (!host_.working_threads.contains(call.thread) || &call == &events_.api_calls.back())
    return pb::WAIT_NONE;
  if (call.kind == ApiCall::kAllocate || call.kind == ApiCall::kFree) return pb::WAIT_GPU_MEMORY;
  // Even an asynchronous copy waits, if the host's memory is not pinned.
  const bool waits =
      call.kind == ApiCall::kSync || call.kind == ApiCall::kBlockingCopy || Is(CopyOf(call), "Pageable");
  return waits ? pb::WAIT_GPU : pb::WAIT_NONE;
}

void Converter::FindWaits() {
  uint64_t busy_until_ns = 0;
  for (const DeviceEvent& event : events_.device_events) {
    if (event.kind == pb::GpuWork::COPY) copies_[event.correlation] = &event;
    gpu_busy_.Set(event.start_ns, true);
    gpu_busy_.Set(busy_until_ns = std::max(busy_until_ns, event.end_ns), false);
  }
  for (const ApiCall& call : events_.api_calls) {
    if (WaitOf(call) == pb::WAIT_NONE) continue;
    waits_.Set(call.start_ns, WaitOf(call));
    waits_.Set(call.end_ns, pb::WAIT_NONE);
  }
}

void Converter::AddGpuWork() {
  absl::flat_hash_map<uint64_t, std::pair<uint64_t, bool>>
      launches;  // the time, and whether it follows a sync
  bool synced = false;
  for (const ApiCall& call : events_.api_calls) {
    if (call.kind == ApiCall::kAllocate || call.kind == ApiCall::kFree) continue;
    if (call.kind != ApiCall::kSync)
      launches.try_emplace(call.correlation, call.start_ns, std::exchange(synced, false));
    synced |= call.kind != ApiCall::kCopy && WaitOf(call) == pb::WAIT_GPU;
  }
  pb::Record record;
  record.mutable_gpu_timing()->set_state(pb::GpuTiming::ON);
  gpu_steps_.Add(record);
  for (const DeviceEvent& event : events_.device_events) {
    pb::GpuWork::Item& item = *record.mutable_gpu_work()->add_items();
    item.set_kind(event.kind);
    item.set_kernel(definitions_.Kernel(events_.texts[event.name]));
    item.set_start_ns(event.start_ns);
    item.set_duration_ns(event.duration_ns());
    item.set_device(event.device);
    item.set_stream(event.stream);
    if (const auto launch = launches.find(event.correlation); launch != launches.end()) {
      item.set_launch_ns(launch->second.first);
      item.set_follows_sync(std::exchange(launch->second.second, false));  // a graph has many items
    } else if (event.correlation < events_.first_correlation && !events_.api_calls.empty()) {
      item.set_launch_ns(ProfilerEvents::kStartNs - 1);
    }
    if (record.gpu_work().items_size() < kItemsInRecord && &event != &events_.device_events.back()) continue;
    record.set_time_ns(event.start_ns);
    gpu_steps_.Add(record);
    if (with_detail_) *chunk_.add_records() = record;
    record.Clear();
  }
  record.mutable_gpu_timing()->set_state(pb::GpuTiming::DELIVERED);
  record.mutable_gpu_timing()->set_until_ns(UINT64_MAX);
  gpu_steps_.Add(record);
}

void Converter::AddApiCalls(const Interval& step, StepTotals& totals) {
  absl::btree_map<std::tuple<pb::GpuCall::Kind, uint32_t, pb::Phase>, std::pair<uint64_t, uint64_t>> calls;
  for (const ApiCall& call : StartingIn(events_.api_calls, step)) {
    const pb::Phase phase = host_.phases.At(call.start_ns);
    const auto count = [&](pb::Counter counter, uint64_t value) { totals.counts[{phase, counter}] += value; };
    const auto blame = [&](pb::GpuCall::Kind kind, pb::Counter counter, uint64_t bytes = 0) {
      count(counter, kind == pb::GpuCall::COPY_TO_HOST || kind == pb::GpuCall::COPY_TO_DEVICE ? bytes : 1);
      auto& [number, size] = calls[{kind, stacks_.At(call.start_ns), phase}];
      ++number;
      size += bytes;
    };
    const DeviceEvent* copy = CopyOf(call);
    if (call.kind == ApiCall::kLaunch || call.kind == ApiCall::kGraphLaunch) count(pb::COUNTER_LAUNCHES, 1);
    if (call.kind == ApiCall::kCopy || call.kind == ApiCall::kBlockingCopy) count(pb::COUNTER_COPIES, 1);
    if (Is(copy, "HtoD")) blame(pb::GpuCall::COPY_TO_DEVICE, pb::COUNTER_BYTES_TO_DEVICE, copy->bytes);
    if (Is(copy, "DtoH")) blame(pb::GpuCall::COPY_TO_HOST, pb::COUNTER_BYTES_TO_HOST, copy->bytes);
    if (Is(copy, "DtoD")) count(pb::COUNTER_BYTES_ON_DEVICE, copy->bytes);
    if (call.kind == ApiCall::kAllocate) blame(pb::GpuCall::ALLOCATE, pb::COUNTER_ALLOCATIONS);
    if (call.kind == ApiCall::kFree) blame(pb::GpuCall::FREE, pb::COUNTER_FREES);
    if (call.kind != ApiCall::kCopy && WaitOf(call) == pb::WAIT_GPU)
      blame(pb::GpuCall::SYNC, pb::COUNTER_SYNCS);
  }
  for (const auto& [key, sum] : calls) {
    pb::GpuCall& call = *NewRecord(step.end_ns).mutable_gpu_call();
    call.set_kind(std::get<0>(key));
    call.set_stack(std::get<1>(key));
    call.set_phase(std::get<2>(key));
    call.set_count(sum.first);
    call.set_bytes(sum.second);
  }
}

void Converter::AddSamples(const Interval& step) {
  absl::btree_map<std::tuple<uint32_t, pb::Phase, pb::WaitKind>, uint64_t> times;
  host_.phases.ForEachPiece(step, [&](const Interval& in_phase, pb::Phase phase) {
    waits_.ForEachPiece(in_phase, [&](const Interval& in_wait, pb::WaitKind wait) {
      stacks_.ForEachPiece(in_wait, [&](const Interval& piece, uint32_t stack) {
        if (stack == 0 && wait == pb::WAIT_NONE) return;
        // An export shows each where it was. A report needs only the sums.
        if (with_detail_) return AddSample(piece, stack, phase, wait);
        times[{stack, phase, wait}] += piece.duration_ns();
      });
    });
  });
  for (const auto& [key, duration_ns] : times) {
    const auto [stack, phase, kind] = key;
    AddSample({step.end_ns - duration_ns, step.end_ns}, stack, phase, kind);
  }
}

void Converter::AddSample(const Interval& time, uint32_t stack, pb::Phase phase, pb::WaitKind kind) {
  const uint64_t duration_ns = time.duration_ns();
  pb::Sample& sample = *NewRecord(time.end_ns).mutable_sample();
  sample.set_stack(stack);
  sample.set_phase(phase);
  sample.set_wait(kind);
  sample.set_weight_us(std::min<uint64_t>((duration_ns + kMicrosecond / 2) / kMicrosecond, UINT32_MAX));
  if (kind == pb::WAIT_NONE) return;
  pb::Wait& wait = *NewRecord(time.end_ns).mutable_wait();
  wait.set_kind(kind);
  wait.set_stack(stack);
  wait.set_phase(phase);
  wait.set_duration_ns(duration_ns);
  wait.set_count(1);
}

void Converter::AddOperators(const Interval& step, uint64_t backward_ns) {
  OperatorSums nodes, operators;
  for (const HostEvent& event : StartingIn(host_.outermost, step)) {
    const auto add = [&](std::pair<uint64_t, uint64_t>& sum) {
      sum = {sum.first + event.duration_ns(), sum.second + 1};
    };
    add(operators[{event.name, 0}]);
    if (event.is_node) {
      // Operators inside the one that made the node have the numbers after its own.
      const auto later = makers_.upper_bound(event.sequence);
      const bool is_known = event.sequence != HostEvent::kNoSequence && later != makers_.begin();
      add(nodes[{event.name, is_known ? std::prev(later)->second : 0}]);
    } else if (event.sequence != HostEvent::kNoSequence && event.thread == host_.stepping_thread) {
      makers_[event.sequence] = stacks_.At(event.start_ns);
    }
  }
  if (!operators.empty()) AddGroups(operators, *NewRecord(step.end_ns).mutable_operators());
  if (nodes.empty()) return;
  pb::NodeProfile& profile = *NewRecord(step.end_ns).mutable_node_profile();
  profile.set_backward_ns(backward_ns);
  AddGroups(nodes, profile);
}

void Converter::AddGroups(const OperatorSums& sums, pb::NodeProfile& profile) const {
  constexpr std::string_view kNodePrefix = "autograd::engine::evaluate_function: ";
  std::vector<std::pair<OperatorSums::key_type, OperatorSums::mapped_type>> longest(sums.begin(), sums.end());
  std::ranges::stable_sort(longest, std::greater(), [](const auto& entry) { return entry.second; });
  longest.resize(std::min(longest.size(), kMaxGroups));
  for (const auto& [key, sum] : longest) {
    const std::string& name = events_.texts[key.first];
    pb::NodeProfile::Group& group = *profile.add_groups();
    group.set_name(name.substr(name.starts_with(kNodePrefix) ? kNodePrefix.size() : 0));
    group.set_stack(key.second);
    group.set_duration_ns(sum.first);
    group.set_count(sum.second);
  }
}

void Converter::AddGauges(const Interval& step) {
  if (const std::span<const GpuMemoryEvent> memory = StartingIn(events_.gpu_memory, step); !memory.empty()) {
    pb::Status& status = *NewRecord(step.end_ns).mutable_status();
    status.set_gpu_allocated_mib(memory.back().allocated_mib);
  }
  pb::Pulse& pulse = *NewRecord(step.end_ns).mutable_pulse();
  pulse.set_last_boundary_ns(step.end_ns);
  pulse.set_built_graph(!host_.backward_passes.empty());
  if (!events_.device_events.empty()) pulse.set_gpu(events_.device_events.front().device);
}

void Converter::AddStep(const Interval& step, bool starts_training, bool unfinished) {
  StepTotals totals;
  host_.phases.ForEachPiece(step, [&](const Interval& piece, pb::Phase phase) {
    totals.phase_ns[phase] += piece.duration_ns();
    totals.AddSpan({phase, piece.duration_ns()});
    waits_.ForEachPiece(piece, [&](const Interval& wait, pb::WaitKind kind) {
      if (kind != pb::WAIT_NONE) totals.counts[{phase, kind}] += wait.duration_ns();
    });
    if (phase != pb::PHASE_DATA) return;
    gpu_busy_.ForEachPiece(piece, [&](const Interval& part, bool busy) {
      totals.drained_data_ns += busy ? 0 : part.duration_ns();
    });
  });
  totals.batches = StartingIn(host_.batches, step).size();
  totals.forward_passes = totals.backward_passes = StartingIn(host_.backward_passes, step).size();
  for (const Interval& collective : StartingIn(host_.collectives, step)) {
    ++totals.counts[{host_.phases.At(collective.start_ns), pb::COUNTER_COLLECTIVES}];
  }
  AddApiCalls(step, totals);
  AddSamples(step);
  AddOperators(step, totals.phase_ns[pb::PHASE_BACKWARD]);
  for (const HostEvent& event : StartingIn(events_.operators, with_detail_ ? step : Interval())) {
    if (!event.is_annotation) continue;
    pb::Range& range = *NewRecord(event.end_ns).mutable_range();
    range.set_name(events_.texts[event.name]);
    range.set_duration_ns(event.duration_ns());
    range.set_tid(event.thread);
  }

  pb::Record& record = NewRecord(step.end_ns);
  *record.mutable_step() = totals.ToStep();
  record.mutable_step()->set_starts_training(starts_training);
  record.mutable_step()->set_unfinished(unfinished);
  if (!events_.device_events.empty()) gpu_steps_.Add(record);
  AddGauges(step);
}

std::vector<std::string> Converter::Convert() {
  FindWaits();
  AddGpuWork();
  if (host_.loads_without_workers) NewRecord(ProfilerEvents::kStartNs).mutable_loader()->set_workers(0);
  std::vector<std::string> chunks;
  uint64_t end_ns = ProfilerEvents::kStartNs;
  for (const Interval& step : host_.steps) {
    AddStep(step, /*starts_training=*/host_.has_start_up && chunks.empty(), /*unfinished=*/false);
    chunks.push_back(chunk_.SerializeAsString());
    chunk_.Clear();
    end_ns = step.end_ns;
  }
  AddStep({end_ns, events_.end_ns + 1}, /*starts_training=*/false, /*unfinished=*/true);
  NewRecord(events_.end_ns + 1).mutable_exit()->set_clean(true);
  chunks.push_back(chunk_.SerializeAsString());
  return chunks;
}

}  // namespace

std::vector<std::string> RecordsByStep(const ProfilerEvents& events, Definitions& definitions,
                                       bool with_detail) {
  return Converter(events, definitions, with_detail).Convert();
}

}  // namespace stallwatch
