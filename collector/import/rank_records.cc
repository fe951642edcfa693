#include "collector/import/rank_records.h"

#include <absl/container/btree_map.h>

#include <tuple>

#include "collector/import/gpu_activity.h"
#include "collector/import/host_phases.h"
#include "collector/import/imported_work.h"
#include "collector/import/stack_track.h"
#include "collector/steps/gpu_step_assembler.h"
#include "collector/steps/step_totals.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxGroups = 32;
// The work of about this many steps is kept, spread evenly over the trace.
constexpr size_t kStepsWithWork = 16;

// The key is an operator's name and stack, and the value is its time and its number of calls.
using OperatorSums = absl::btree_map<std::pair<TextId, uint32_t>, std::pair<uint64_t, uint64_t>>;

class Converter {
 public:
  Converter(const ProfilerEvents& events, Definitions& definitions, bool with_detail)
      : events_(events),
        definitions_(definitions),
        with_detail_(with_detail),
        marks_(FindHostMarks(events)),
        host_(FindHostPhases(events, marks_)),
        stacks_(FindStacks(events, marks_.stepping_thread, definitions)),
        gpu_(events, marks_),
        work_(events, marks_, stacks_),
        gpu_steps_(
            0, [&](uint32_t kernel) { return definitions.KernelName(kernel); }, ChunkSink(), SIZE_MAX) {}

  std::vector<std::string> Convert();

 private:
  pb::Record& NewRecord(uint64_t time_ns);
  RecordSink ChunkSink();
  uint32_t MakerOf(const HostEvent& node) const;
  Track<uint32_t> StacksOfLaunches() const;
  void AddGpuWork();
  void AddStep(const Interval& step, bool starts_training, bool unfinished);
  StepTotals SumHostTime(const Interval& step) const;
  void AddSamples(const Interval& step);
  void AddSample(const Interval& time, uint32_t stack, pb::Phase phase, pb::WaitKind kind);
  void AddOperators(const Interval& step, uint64_t backward_ns);
  void AddGroups(const OperatorSums& sums, pb::NodeProfile& profile) const;
  void AddGauges(const Interval& step);
  void AddWork(const Interval& step);

  const ProfilerEvents& events_;
  Definitions& definitions_;
  bool with_detail_;
  HostMarks marks_;
  HostPhases host_;
  Track<uint32_t> stacks_;
  GpuActivity gpu_;
  ImportedWork work_;
  // This maps a sequence number to the stack of the operator that made the autograd node of that number.
  absl::btree_map<uint32_t, uint32_t> makers_;
  GpuStepAssembler gpu_steps_;
  pb::Chunk chunk_;
};

pb::Record& Converter::NewRecord(uint64_t time_ns) {
  pb::Record& record = *chunk_.add_records();
  record.set_time_ns(time_ns);
  return record;
}

RecordSink Converter::ChunkSink() {
  return [this](const pb::Record& record) { *chunk_.add_records() = record; };
}

uint32_t Converter::MakerOf(const HostEvent& node) const {
  // Operators inside the one that made the node have the numbers after its own.
  const auto later = makers_.upper_bound(node.sequence);
  return node.HasSequence() && later != makers_.begin() ? std::prev(later)->second : 0;
}

// What a node launches belongs to the line that made the node.
Track<uint32_t> Converter::StacksOfLaunches() const {
  Track<uint32_t> stacks;
  auto event = marks_.outermost.begin();
  const HostEvent* node = nullptr;
  for (const ApiCall& call : events_.api_calls) {
    for (; event != marks_.outermost.end() && event->start_ns <= call.start_ns; ++event) {
      if (event->is_node) node = &*event;
    }
    const bool is_in_node = node != nullptr && call.start_ns < node->end_ns;
    stacks.Set(call.start_ns, is_in_node ? MakerOf(*node) : stacks_.At(call.start_ns));
  }
  return stacks;
}

// The profiler has timed all the GPU's work, so timing is on from the start and all of it is delivered.
void Converter::AddGpuWork() {
  pb::Record timing;
  timing.mutable_gpu_timing()->set_state(pb::GpuTiming::ON);
  gpu_steps_.Add(timing);
  gpu_.WriteWork(definitions_, StacksOfLaunches(), [&](const pb::Record& record) {
    gpu_steps_.Add(record);
    if (with_detail_) *chunk_.add_records() = record;
  });
  timing.mutable_gpu_timing()->set_state(pb::GpuTiming::DELIVERED);
  timing.mutable_gpu_timing()->set_until_ns(UINT64_MAX);
  gpu_steps_.Add(timing);
}

void Converter::AddSamples(const Interval& step) {
  absl::btree_map<std::tuple<uint32_t, pb::Phase, pb::WaitKind>, uint64_t> times;
  host_.phases.ForEachPiece(step, [&](const Interval& in_phase, pb::Phase phase) {
    gpu_.waits().ForEachPiece(in_phase, [&](const Interval& in_wait, pb::WaitKind wait) {
      stacks_.ForEachPiece(in_wait, [&](const Interval& piece, uint32_t stack) {
        if (stack == 0 && wait == pb::WAIT_NONE) return;
        // An export shows each sample where it was, while a report needs only their sums.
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
  for (const HostEvent& event : StartingIn(marks_.outermost, step)) {
    const auto add = [&](std::pair<uint64_t, uint64_t>& sum) {
      sum = {sum.first + event.duration_ns(), sum.second + 1};
    };
    add(operators[{event.name, 0}]);
    if (event.is_node) add(nodes[{event.name, MakerOf(event)}]);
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
  pulse.set_built_graph(!marks_.backward_passes.empty());
  if (!events_.device_events.empty()) pulse.set_gpu(events_.device_events.front().device);
}

void Converter::AddWork(const Interval& step) {
  if (!work_.has_shapes() || !StartingIn(marks_.compilations, step).empty()) return;
  pb::Work& work = *NewRecord(step.end_ns).mutable_work();
  work = work_.Of(step);
  host_.phases.ForEachPiece(step, [&](const Interval&, pb::Phase phase) {
    if (phase == pb::PHASE_EVAL && work.backward_passes() > 0) work.set_holds_other_calls(true);
  });
}

StepTotals Converter::SumHostTime(const Interval& step) const {
  StepTotals totals;
  host_.phases.ForEachPiece(step, [&](const Interval& piece, pb::Phase phase) {
    totals.phase_ns[phase] += piece.duration_ns();
    totals.AddSpan({phase, piece.duration_ns()});
    gpu_.waits().ForEachPiece(piece, [&](const Interval& wait, pb::WaitKind kind) {
      if (kind != pb::WAIT_NONE) totals.counts[{phase, kind}] += wait.duration_ns();
    });
    if (phase != pb::PHASE_DATA) return;
    gpu_.busy().ForEachPiece(piece, [&](const Interval& part, bool busy) {
      if (!busy) totals.drained_data_ns += part.duration_ns();
    });
  });
  for (const Interval& batch : StartingIn(marks_.batches, step)) {
    if (host_.phases.At(batch.start_ns) != pb::PHASE_EVAL) ++totals.batches;
  }
  totals.forward_passes = totals.backward_passes = StartingIn(marks_.backward_passes, step).size();
  for (const Interval& collective : StartingIn(marks_.collectives, step)) {
    ++totals.counts[{host_.phases.At(collective.start_ns), pb::COUNTER_COLLECTIVES}];
  }
  return totals;
}

void Converter::AddStep(const Interval& step, bool starts_training, bool unfinished) {
  StepTotals totals = SumHostTime(step);
  gpu_.WriteCalls(step, host_.phases, stacks_, totals, ChunkSink());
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
  for (const HostEvent& event : marks_.outermost) {
    if (!event.is_node && event.HasSequence() && event.thread == marks_.stepping_thread)
      makers_[event.sequence] = stacks_.At(event.start_ns);
  }
  AddGpuWork();
  if (marks_.loads_without_workers) NewRecord(ProfilerEvents::kStartNs).mutable_loader()->set_workers(0);
  std::vector<std::string> chunks;
  uint64_t end_ns = ProfilerEvents::kStartNs;
  for (const Interval& step : host_.steps) {
    const bool starts_training = host_.has_start_up && chunks.empty();
    AddStep(step, starts_training, /*unfinished=*/false);
    const bool is_chosen = chunks.size() % (host_.steps.size() / kStepsWithWork + 1) == 0;
    if (is_chosen && (!starts_training || host_.steps.size() == 1)) AddWork(step);
    chunks.push_back(chunk_.SerializeAsString());
    chunk_.Clear();
    end_ns = step.end_ns;
  }
  AddStep({end_ns, events_.end_ns + 1}, /*starts_training=*/false, /*unfinished=*/true);
  if (host_.steps.empty()) AddWork({end_ns, events_.end_ns + 1});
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
