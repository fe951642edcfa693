#include "tests/unit/steps/random_job.h"

#include <algorithm>
#include <csignal>
#include <random>

#include "collector/live/observe/stack_table.h"
#include "collector/steps/step_assembler.h"

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;
using Records = std::vector<pb::Record>;

constexpr uint64_t kPulseInterval = 500 * kMillisecond;

// Stack N + 1 is the line of phase N.
void DefineStacks(Records& records) {
  StackTable stacks([&](const pb::Record& record) { records.push_back(record); });
  for (int phase = 0; phase < kPhaseCount; ++phase) {
    pb::Stack stack;
    pb::Frame& frame = *stack.add_frames();
    frame.set_file("/job/train.py");
    frame.set_function("main");
    frame.set_line(10 + phase);
    stacks.Intern(stack, 0);
  }
}

void AddRank(Records& records, uint64_t seed, uint32_t process, int steps) {
  const auto add = [&](uint64_t time_ns) -> pb::Record& {
    return records.emplace_back(NewRecord(process, time_ns));
  };
  pb::Process& info = *add(kRandomJobStartNs).mutable_process_info();
  info.set_rank(process - 1);
  info.set_cores(4);
  pb::NodeProfile& profile = *add(kRandomJobStartNs).mutable_node_profile();
  profile.set_backward_ns(kSecond);
  pb::NodeProfile::Group& nodes = *profile.add_groups();
  nodes.set_name("SelectBackward0");
  nodes.set_stack(pb::PHASE_FORWARD + 1);
  nodes.set_count(1000);
  nodes.set_duration_ns(kSecond);
  StepAssembler assembler(process, kRandomJobStartNs,
                          [&](const pb::Record& step) { records.push_back(step); });
  uint64_t pulse_ns = kRandomJobStartNs;
  const auto pulse_until = [&](uint64_t time_ns, bool computes) {
    for (; pulse_ns + kPulseInterval < time_ns; pulse_ns += kPulseInterval) {
      const pb::Phase phase = assembler.splitter().CurrentPhase();
      pb::Sample& sample = *add(pulse_ns + kPulseInterval).mutable_sample();
      sample.set_stack(phase + 1);
      sample.set_phase(phase);
      sample.set_weight_us(kPulseInterval / kMicrosecond);
      pb::Pulse& pulse = *add(pulse_ns + kPulseInterval).mutable_pulse();
      pulse.set_phase(phase);
      pulse.set_stack(phase + 1);
      pulse.set_last_boundary_ns(assembler.last_boundary_ns());
      pulse.set_cpu_ns(computes ? kPulseInterval : 0);
      pulse.set_built_graph(true);
      pulse.set_memory_mib(900);
      if (process == 1) records.emplace_back(NewRecord(0, pulse_ns + kPulseInterval + 1)).mutable_checkup();
    }
  };
  for (const pb::Record& record : LoopBoundaries(seed, steps)) {
    pulse_until(record.time_ns(), /*computes=*/true);
    assembler.AddBoundary(record.time_ns(), record.boundary());
  }
  const bool hangs = seed % 4 == 1;
  const bool crashes = seed % 4 == 2;
  const uint64_t end_ns = assembler.last_boundary_ns() + (hangs ? 15 * kSecond : kMillisecond);
  pulse_until(end_ns, /*computes=*/false);
  assembler.Finish(end_ns, !crashes);
  pb::Exit& exit = *add(end_ns).mutable_exit();
  exit.set_clean(!crashes);
  exit.set_signal(crashes ? SIGSEGV : 0);
}

}  // namespace

Records ArbitraryBoundaries(uint64_t seed, int count) {
  std::mt19937_64 random(seed);
  Records records;
  for (uint64_t time_ns = kRandomJobStartNs; count > 0; --count) {
    time_ns += random() % (uint64_t{1} << (random() % 32));
    Boundary& boundary = *records.emplace_back(NewRecord(1, time_ns)).mutable_boundary();
    boundary.set_event(static_cast<Boundary::Event>(random() % Boundary::Event_ARRAYSIZE));
    const uint64_t flags = random();
    boundary.set_flags(flags & (flags >> 32) & (2 * Boundary::Flag_MAX - 1));
    boundary.set_optimizer(random() % 3);
    pb::Count& waited = *boundary.add_counts();
    waited.set_counter(random() % pb::Counter_ARRAYSIZE);
    waited.set_value(random() % 1000);
  }
  return records;
}

Records LoopBoundaries(uint64_t seed, int steps) {
  std::mt19937_64 random(seed);
  PhaseTimes usual_ns;
  for (uint64_t& time_ns : usual_ns) time_ns = (random() % 4 == 0 ? 200 : 10) * kMillisecond;
  const uint64_t micro_batches = 1 + random() % 3;
  Records records;
  uint64_t time_ns = kRandomJobStartNs;
  const auto end = [&](pb::Phase phase, Boundary::Event event, uint32_t flags) {
    time_ns += usual_ns[phase] + random() % kMillisecond;
    Boundary& boundary = *records.emplace_back(NewRecord(1, time_ns)).mutable_boundary();
    boundary.set_event(event);
    boundary.set_flags(flags | Boundary::HAS_OPTIMIZER);
  };
  const auto load = [&](pb::Phase before, Boundary::Event call) {
    end(before, Boundary::DATA_BEGIN, Boundary::IN_DATA);
    end(pb::PHASE_DATA, Boundary::DATA_END, 0);
    end(pb::PHASE_OTHER, call, 0);
  };
  for (int step = 0; step < steps; ++step) {
    if (step > 0 && random() % 8 == 0) load(pb::PHASE_OTHER, Boundary::FORWARD_NO_GRAD);
    for (uint64_t batch = 0; batch < micro_batches; ++batch) {
      load(pb::PHASE_EVAL, Boundary::FORWARD);
      end(pb::PHASE_FORWARD, Boundary::BACKWARD_BEGIN, Boundary::IN_BACKWARD | Boundary::GRAPH_GREW);
      end(pb::PHASE_BACKWARD, Boundary::BACKWARD_END, 0);
    }
    end(pb::PHASE_OTHER, Boundary::OPTIMIZER_BEGIN, Boundary::IN_OPTIMIZER);
    end(pb::PHASE_OPTIMIZER, Boundary::OPTIMIZER_END, 0);
  }
  return records;
}

Records RandomJob(uint64_t seed, int steps) {
  Records records(1);
  records[0].mutable_run()->set_working_folder("/job");
  DefineStacks(records);
  const uint32_t ranks = seed % 3 == 0 ? 2 : 1;
  for (uint32_t process = 1; process <= ranks; ++process) AddRank(records, seed, process, steps);
  std::ranges::stable_sort(records, {}, &pb::Record::time_ns);
  records.emplace_back(NewRecord(0, records.back().time_ns())).mutable_checkup()->set_conclusive(true);
  return records;
}

}  // namespace stallwatch
