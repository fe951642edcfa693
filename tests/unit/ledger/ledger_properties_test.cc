// The ledger must hold for any records at all: samples that are missing or too many, counters that exceed
// their phase, and profiles and kernel times that fit no step. Each failure prints its seed.
#include <random>
#include <set>

#include "collector/base/record_sink.h"
#include "collector/diagnose/analysis.h"
#include "collector/ledger/run_ledger.h"
#include "collector/render/json_report.h"
#include "collector/trace/trace_reader.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

class ArbitraryRun {
 public:
  explicit ArbitraryRun(uint64_t seed) : random_(seed), on_gpu_(seed % 3 == 0), is_timed_(seed % 6 == 0) {
    records.emplace_back().mutable_run();
    DefineStacks();
    Add().mutable_process_info()->set_cores(4);
    const uint64_t provisional_steps = seed % 5 == 0 ? 7 : 0;
    const uint64_t steps = 1 + Below(60);
    for (uint64_t step = 1; step <= steps; ++step) {
      if (Below(20) == 0) AddProfile();
      pb::Step& added = AddStep();
      added.set_provisional(step <= provisional_steps);
      added.set_starts_training(step == 1 || step == provisional_steps + 1 || Below(40) == 0);
      added.set_unfinished(step == steps);
      if (is_timed_) AddGpuStep(step).set_kernels(10);
      if (on_gpu_ && seed % 4 < 2 && Below(4) != 0) AddGpuStep(step).set_from_marks(true);
      if (on_gpu_ && seed % 7 < 4) Add().mutable_gpu_state()->set_utilisation_percent(Below(120));
      records.emplace_back(NewRecord(0, now_ns_)).mutable_checkup();
    }
    Add().mutable_exit()->set_clean(true);
  }

  std::vector<pb::Record> records;
  uint64_t wall_ns = 0;

 private:
  static constexpr uint64_t kStacks = 24;

  uint64_t Below(uint64_t limit) { return random_() % limit; }
  uint64_t AnyNs() { return Below(uint64_t{1} << (10 + Below(21))); }
  pb::Phase AnyPhase() { return static_cast<pb::Phase>(Below(kPhaseCount)); }
  pb::WaitKind AnyWait() { return static_cast<pb::WaitKind>(Below(2) * Below(pb::WaitKind_ARRAYSIZE)); }
  pb::Record& Add() { return records.emplace_back(NewRecord(1, now_ns_)); }

  void DefineStacks() {
    constexpr std::pair<const char*, const char*> kFunctions[] = {
        {"/job/train.py", "main"},
        {"/job/model.py", "forward"},
        {"/env/site-packages/numpy/linalg.py", "svd"},
        {"/env/site-packages/torch/nn/modules/module.py", "_call_impl"},
        {"/env/site-packages/torch/autograd/__init__.py", "backward"},
        {"/env/site-packages/torch/utils/data/dataloader.py", "__next__"},
        {"/usr/lib/python3.11/queue.py", "get"}};
    for (uint64_t id = 1; id <= kStacks; ++id) {
      pb::Stack& stack = *records.emplace_back().mutable_stack();
      stack.set_id(id);
      const auto [file, function] = kFunctions[Below(std::size(kFunctions))];
      pb::Frame& frame = *stack.add_frames();
      frame.set_file(file);
      frame.set_function(function);
      frame.set_line(id);
      stack.add_frame_indexes(id - 1);
      for (uint64_t depth = Below(4); depth > 0; --depth) stack.add_frame_indexes(Below(id));
    }
  }

  void AddProfile() {
    pb::NodeProfile& profile = *Add().mutable_node_profile();
    profile.set_calls(Below(3));
    for (uint64_t left = Below(12); left > 0; --left) {
      pb::NodeProfile::Group& group = Below(2) == 0 ? *profile.add_groups() : *profile.add_operators();
      group.set_name(Below(2) == 0 ? "aten::mm" : "extension::scan");
      group.set_stack(Below(kStacks + 1));
      group.set_count(Below(3) * Below(400));
      group.set_duration_ns(AnyNs());
    }
  }

  void AddSamples() {
    for (uint64_t left = Below(12); left > 0; --left) {
      pb::Sample& sample = *Add().mutable_sample();
      sample.set_stack(Below(kStacks + 1));
      sample.set_phase(AnyPhase());
      sample.set_wait(AnyWait());
      sample.set_state(static_cast<pb::ThreadState>(Below(2) * Below(pb::ThreadState_ARRAYSIZE)));
      sample.set_in_operator(static_cast<pb::InOperator>(Below(pb::InOperator_ARRAYSIZE)));
      sample.set_gil_holder(sample.wait() == pb::WAIT_GIL ? Below(kStacks) : 0);
      sample.set_weight_us(AnyNs() / kMicrosecond);
    }
    pb::Wait& wait = *Add().mutable_wait();
    wait.set_kind(AnyWait());
    wait.set_phase(AnyPhase());
    wait.set_stack(Below(kStacks));
    wait.set_duration_ns(AnyNs());
    Add().mutable_pulse()->set_run_queue_ns(Below(2) * AnyNs());
  }

  pb::Step& AddStep() {
    PhaseTimes times{};
    for (uint64_t& ns : times) ns = AnyNs();
    if (Below(10) != 0) times[pb::PHASE_COMPILE] = 0;
    wall_ns += Total(times);
    now_ns_ += Total(times);
    AddSamples();
    pb::Step& step = *Add().mutable_step();
    step.mutable_phase_ns()->Add(times.begin(), times.end());
    step.set_drained_data_ns(AnyNs());
    for (uint64_t left = Below(6); left > 0; --left) {
      pb::Count& count = *step.add_counts();
      count.set_counter(on_gpu_ && left == 1 ? int{pb::COUNTER_LAUNCHES} : int{AnyWait()});
      count.set_phase(AnyPhase());
      count.set_value(count.counter() == pb::COUNTER_LAUNCHES ? 100 : AnyNs());
    }
    return step;
  }

  pb::GpuStep& AddGpuStep(uint64_t number) {
    pb::GpuStep& step = *Add().mutable_gpu_step();
    step.set_step(number);
    step.set_exposed_copy_ns(AnyNs());
    step.set_lag_ns(AnyNs());
    step.set_paced_ns(AnyNs());
    step.set_paced_steps(Below(3));
    step.set_span_ns(AnyNs());
    step.set_busy_ns(AnyNs());
    step.set_exposed_comm_ns(AnyNs());
    for (int phase = 0; phase < kPhaseCount; ++phase) {
      step.add_phase_ns(AnyNs());
      step.add_idle_ns(AnyNs());
      step.add_host_copy_ns(AnyNs());
      pb::GpuStep::Line& line = *step.add_lines();
      line.set_stack(Below(kStacks + 1));
      line.set_phase(AnyPhase());
      line.set_duration_ns(AnyNs());
    }
    return step;
  }

  std::mt19937_64 random_;
  bool on_gpu_;
  bool is_timed_;
  uint64_t now_ns_ = kSecond;
};

std::string ReportOf(Analysis& analysis) {
  analysis.Finish();
  return JsonReport(analysis.timeline(), analysis.timeline().ranks(), analysis.Findings(), {});
}

TEST_CASE("the ledger's entries add up to the wall time, to the nanosecond") {
  std::set<Account> charged;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    const ArbitraryRun run(seed);
    Timeline timeline;
    for (const pb::Record& record : run.records) timeline.Add(record);
    timeline.RefreshWindows();
    const RankView view{timeline, *timeline.ranks().front()};
    uint64_t sum_ns = 0;
    for (const LedgerRow& row : RunLedger(view, std::nullopt).Rows()) {
      // A subtraction that wrapped round could still give the right sum.
      REQUIRE(row.ns <= run.wall_ns);
      sum_ns += row.ns;
      charged.insert(row.account);
    }
    CHECK(sum_ns == run.wall_ns);
    // Without times from the GPU, no time moves from one phase to another. Shares of utilisation are rounded.
    if (!view.rank.gpu.recent.empty() || view.window().gpu.marked_steps > 0) continue;
    const PhaseTimes charged_ns = SteadyLedger(view, view.window()).ByPhase();
    const double rounding_ns = view.window().usage.gpu.count > 0 ? 1 : 0;
    for (const pb::Phase phase : kPhases)
      CHECK(charged_ns[phase] == Approx(view.window().phase_ns[phase]).epsilon(0).margin(rounding_ns));
  }
  // Only `link` is missing, since these runs have one rank.
  CHECK(charged.size() == kAccountCount - 1);
}

TEST_CASE("the ledger and its findings are the same live and from the trace") {
  std::set<std::string> found;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const ArbitraryRun run(seed);
    const Scratch scratch;
    Analysis live;
    TraceWriter writer;
    REQUIRE(writer.Open(scratch / "trace.swt").ok());
    for (const pb::Record& record : run.records) {
      live.Add(record);
      writer.Add(record);
    }
    REQUIRE(writer.Flush().ok());
    Analysis offline;
    REQUIRE(ReadTrace(scratch / "trace.swt", [&](const pb::Record& record) { offline.Add(record); }).ok());
    CHECK(ReportOf(offline) == ReportOf(live));
    for (const Finding& finding : live.Findings()) found.insert(finding.id);
  }
  CHECK(found.contains("time-sink"));
  CHECK(found.contains("long-validation"));
}

}  // namespace
}  // namespace stallwatch
