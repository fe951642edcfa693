#include "collector/ledger/sinks.h"

#include <cmath>
#include <deque>
#include <map>

#include "collector/base/record_sink.h"
#include "collector/diagnose/analysis.h"
#include "collector/render/verdict_text.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

struct Code {
  auto operator<=>(const Code&) const = default;

  std::string file;
  std::string function;
  uint32_t line = 1;
  uint32_t loop = 0;  // the first line of the loop that holds it
};

const Code kLoop{"/job/train.py", "main", 20};
const Code kModuleCall{"/env/site-packages/torch/nn/modules/module.py", "_call_impl"};

// A run of equal steps, each of which spends given times at given stacks.
class SampledRun {
 public:
  SampledRun() {
    Add().mutable_run()->set_working_folder("/job");
    Add().mutable_process_info()->set_cores(2);
  }

  // The frames are given innermost first.
  void Spend(uint32_t milliseconds, pb::Phase phase, pb::InOperator in_operator,
             const std::vector<Code>& frames) {
    pb::Sample& sample = samples_.emplace_back();
    sample.set_stack(Define(frames));
    sample.set_phase(phase);
    sample.set_in_operator(in_operator);
    sample.set_weight_us(milliseconds * 1000);
  }

  // Adds operators, or nodes of backward, to the profile. Each takes so many microseconds.
  void Profile(const std::string& name, uint64_t count, uint64_t microseconds,
               const std::vector<Code>& frames) {
    pb::NodeProfile::Group& group =
        name.starts_with("aten::") ? *profile_.add_operators() : *profile_.add_groups();
    group.set_name(name);
    group.set_stack(Define(frames));
    group.set_count(count);
    group.set_duration_ns(count * microseconds * kMicrosecond);
  }

  // Spends time in forward at a line that calls 1,000 operators.
  void Repeat(uint32_t milliseconds, const Code& code) {
    Profile("aten::mul", 1000, milliseconds, {code});
    Spend(milliseconds, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {code});
  }

  uint64_t Define(const std::vector<Code>& frames) {
    pb::Stack& stack = *Add().mutable_stack();
    stack.set_id(++stacks_);
    for (const Code& code : frames) {
      const auto [known, is_new] = frames_.emplace(code, frames_.size());
      stack.add_frame_indexes(known->second);
      if (!is_new) continue;
      pb::Frame& frame = *stack.add_frames();
      frame.set_file(code.file);
      frame.set_function(code.function);
      frame.set_line(code.line);
      if (code.loop != 0) frame.add_loops(code.loop);
    }
    return stacks_;
  }

  pb::Record& Add() { return records_.emplace_back(NewRecord(1, now_ns_)); }

  std::vector<Finding> Finish() {
    *Add().mutable_node_profile() = profile_;
    for (int number = 0; number < 60; ++number) {
      PhaseTimes times{};
      for (const pb::Sample& sample : samples_) {
        *Add().mutable_sample() = sample;
        times[sample.phase()] += sample.weight_us() * kMicrosecond;
      }
      now_ns_ += Total(times);
      pb::Step& step = *Add().mutable_step();
      step.mutable_phase_ns()->Add(times.begin(), times.end());
      step.set_starts_training(number == 0);
    }
    Add().mutable_exit()->set_clean(true);
    for (const pb::Record& record : records_) analysis_.Add(record);
    analysis_.Finish();
    return analysis_.Findings();
  }

  std::string Verdict() const {
    return VerdictText(analysis_.timeline(), analysis_.timeline().ranks(), analysis_.Findings());
  }

 private:
  Analysis analysis_;
  pb::NodeProfile profile_;
  std::deque<pb::Record> records_;
  std::vector<pb::Sample> samples_;
  uint64_t now_ns_ = kSecond;
  uint64_t stacks_ = 0;
  std::map<Code, uint32_t> frames_;
};

TEST_CASE("a library's many functions are one sink at the user's line, and are named for their work") {
  SampledRun run;
  run.Spend(50, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {kLoop});
  for (int part = 0; part < 25; ++part) {
    run.Spend(2, pb::PHASE_FORWARD, pb::OPERATOR_OUTSIDE,
              {{"/env/site-packages/numpy/core.py", "dot"},
               {"/env/site-packages/matplotlib/axes.py", "draw" + std::to_string(part)},
               {"/job/train.py", "main", 33}});
  }
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].message == "drawing plots in forward takes 50 ms a step (50%)");
  CHECK(findings[0].location.value_or(pb::Frame()).line() == 33);
  // Half of the step goes, and so do 0.3 ms in which the other half refilled the caches.
  CHECK(findings[0].speedup == Approx(100 / 49.7));
}

TEST_CASE("a stray sample in an operator does not split a library's sink among its functions") {
  SampledRun run;
  run.Spend(200, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {kLoop});
  for (int part = 0; part < 20; ++part) {
    const std::vector<Code> frames = {
        {"/env/site-packages/sklearn/metrics.py", "part" + std::to_string(part)},
        {"/job/train.py", "main", 33}};
    run.Spend(10, pb::PHASE_FORWARD, pb::OPERATOR_OUTSIDE, frames);
    run.Spend(1, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, frames);
  }
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].location.value_or(pb::Frame()).line() == 33);
}

TEST_CASE("the same Python, spread over a library's layers, is no sink and no all-clear") {
  SampledRun run;
  for (int part = 0; part < 25; ++part) {
    const std::vector<Code> frames = {
        {"/env/site-packages/zoo/layer" + std::to_string(part) + ".py", "forward"}, kModuleCall, kLoop};
    run.Spend(2, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, frames);
    run.Spend(2, pb::PHASE_FORWARD, pb::OPERATOR_OUTSIDE, frames);
  }
  CHECK(run.Finish().empty());
  CHECK(run.Verdict() == "no line stands out; overhead sets the pace");
}

TEST_CASE("a loop is excused by its own large operators in training, and by no others") {
  const Code cell{"/job/train.py", "main", 31, 30};
  SampledRun run;
  run.Repeat(24, {"/job/train.py", "main", 32, 30});
  run.Repeat(30, cell);
  Severity severity = Severity::kWarning;
  SECTION("its own") {
    run.Spend(30, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {cell});
    severity = Severity::kNote;
  }
  SECTION("a validation's") { run.Spend(30, pb::PHASE_EVAL, pb::OPERATOR_INSIDE, {cell}); }
  SECTION("another loop's") {
    run.Repeat(40, {"/job/train.py", "main", 41, 40});
    run.Repeat(1, {"/job/train.py", "main", 42, 40});
  }
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(!findings.empty());
  CHECK(findings[0].location.value_or(pb::Frame()).line() == 32);
  CHECK(findings[0].severity == severity);
}

TEST_CASE("a loop that mostly computes does not excuse the Python beside it") {
  SampledRun run;
  run.Repeat(72, {"/job/train.py", "main", 31, 30});
  run.Repeat(4, {"/job/train.py", "main", 32, 30});
  run.Spend(24, pb::PHASE_FORWARD, pb::OPERATOR_OUTSIDE, {{"/job/train.py", "main", 35}});
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].severity == Severity::kWarning);
  CHECK(findings[0].message == "non-tensor code in forward takes 24 ms a step (24%)");
}

TEST_CASE("removing a loop also saves the unstacking of its results and the freeing of its graph") {
  const auto [callers_ms, freeing_ms] = GENERATE(table<uint32_t, double>({{0, 0}, {2, 2}, {10, 2.8}}));
  const std::vector<Code> in_loss = {{"/job/train.py", "loss", 9, 8}, kLoop};
  SampledRun run;
  run.Profile("aten::mul", 2000, 10, in_loss);
  run.Spend(20, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, in_loss);
  run.Profile("MulBackward0", 2000, 20, in_loss);
  run.Profile("StackBackward0", 1, 10000, {{"/job/train.py", "loss", 10}, kLoop});
  run.Spend(50, pb::PHASE_BACKWARD, pb::OPERATOR_INSIDE,
            {{"/env/site-packages/torch/autograd/graph.py", "_engine_run_backward"}, kLoop});
  run.Spend(callers_ms, pb::PHASE_OTHER, pb::OPERATOR_OUTSIDE, {{"/job/train.py", "main", 21}});
  run.Spend(30 - callers_ms, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {{"/job/train.py", "main", 19}});
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(!findings.empty());
  CHECK(findings[0].speedup == Approx(100 / (30 - freeing_ms - 0.3)));
}

TEST_CASE("compiled code is math, and is never the line to change") {
  const Code generated{"/scratch/cache/ab/cab" + std::string(49, 'x') + ".py", "call"};
  SampledRun run;
  run.Spend(100, pb::PHASE_FORWARD, pb::OPERATOR_OUTSIDE, {generated, kLoop});
  CHECK(run.Finish().empty());
  CHECK(run.Verdict() == "nothing is wrong");
  CHECK(OwnerOfFile(generated.file, "") == Owner::kTorch);
  CHECK(OwnerOfFile("/job/zz/cab" + std::string(49, 'x') + ".py", "") == Owner::kUser);
}

TEST_CASE("time that no sample explains withholds the all-clear") {
  SampledRun run;
  run.Spend(70, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {kLoop});
  run.Spend(30, pb::PHASE_FORWARD, pb::OPERATOR_UNKNOWN, {kLoop});
  CHECK(run.Finish().empty());
  CHECK(run.Verdict().starts_with("unknown for 30% of the time, since no profiled step"));
}

TEST_CASE("a library's data set gets the user's loop, and a worker is promised only what it can hide") {
  SampledRun run;
  const uint64_t loop = run.Define({kLoop});
  run.Add().mutable_loader()->set_stack(loop);
  const std::vector<Code> decoding = {{"/env/site-packages/PIL/ImageFile.py", "load"},
                                      {"/env/site-packages/torchvision/datasets/folder.py", "pil_loader"},
                                      kLoop};
  run.Spend(90, pb::PHASE_DATA, pb::OPERATOR_OUTSIDE, decoding);
  run.Spend(9, pb::PHASE_DATA, pb::OPERATOR_INSIDE, {kLoop});
  run.Spend(1, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {kLoop});
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].location.value_or(pb::Frame()).file() == kLoop.file);
  CHECK(findings[0].notes.back() == "91% of making batches is decoding images");
  // The one worker that there is a core for would win a hundredth.
  CHECK(findings[0].help.starts_with("resize the images once beforehand"));
  CHECK(std::round(findings[0].speedup) == 10);
}

TEST_CASE("a start-up that is most of the run gets a note with its line") {
  SampledRun run;
  const uint64_t stack = run.Define({{"/job/train.py", "main", 7}});
  pb::Sample& sample = *run.Add().mutable_sample();
  sample.set_stack(stack);
  sample.set_in_operator(pb::OPERATOR_OUTSIDE);
  sample.set_weight_us(90'000'000);
  pb::Step& first = *run.Add().mutable_step();
  first.add_phase_ns(90 * kSecond);
  first.set_starts_training(true);
  run.Spend(100, pb::PHASE_FORWARD, pb::OPERATOR_INSIDE, {kLoop});
  const std::vector<Finding> findings = run.Finish();
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].message == "non-tensor code before training took 90 s");
  CHECK(findings[0].location.value_or(pb::Frame()).line() == 7);
  CHECK(run.Verdict() == "no warning, but 1 note");
}

}  // namespace
}  // namespace stallwatch
