#include "collector/steps/step_assembler.h"

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

// Plays a loop, a nanosecond for each boundary. D is a batch, F a module call and f one without gradients, B
// backward, C compiled code, U a scaler's update, and a digit an optimizer's step. [ and ] enclose a closure.
// H is a backward pass before which the weights were seen to have changed, S one before which they had not,
// and G one by `autograd.grad`.
class Loop {
 public:
  Loop(std::string_view letters, int times)
      : has_optimizer_(letters.find_first_of("12[C") != std::string::npos) {
    for (; times > 0; --times) {
      for (const char letter : letters) Play(letter);
    }
    assembler_.Finish(now_ns_, /*clean=*/true);
  }

  std::vector<pb::Step> steps;

 private:
  void Play(char letter) {
    const auto scope = [&](Boundary::Event begin, uint32_t flag, Boundary::Event end) {
      Mark(begin, flag);
      Mark(end, letter == 'G' ? Boundary::RETURNS_GRADIENTS : 0, letter);
    };
    if (letter == 'D') scope(Boundary::DATA_BEGIN, Boundary::IN_DATA, Boundary::DATA_END);
    if (letter == 'B' || letter == 'G')
      scope(Boundary::BACKWARD_BEGIN, Boundary::IN_BACKWARD, Boundary::BACKWARD_END);
    if (letter == 'H' || letter == 'S') {
      const uint32_t weights = letter == 'H' ? Boundary::WEIGHTS_CHANGED : Boundary::WEIGHTS_SAME;
      scope(Boundary::BACKWARD_BEGIN, Boundary::IN_BACKWARD | weights, Boundary::BACKWARD_END);
    }
    if (letter == 'C') scope(Boundary::COMPILED_BEGIN, Boundary::IN_COMPILED, Boundary::COMPILED_END);
    if (letter == '1' || letter == '2')
      scope(Boundary::OPTIMIZER_BEGIN, Boundary::IN_OPTIMIZER, Boundary::OPTIMIZER_END);
    if (letter == 'F' || letter == 'f') Mark(letter == 'F' ? Boundary::FORWARD : Boundary::FORWARD_NO_GRAD);
    if (letter == 'U') Mark(Boundary::SCALER_UPDATE);
    if (letter == '[' || letter == ']') {
      in_closure_ = letter == '[';
      Mark(in_closure_ ? Boundary::OPTIMIZER_BEGIN : Boundary::OPTIMIZER_END);
    }
  }

  void Mark(Boundary::Event event, uint32_t flags = 0, uint64_t optimizer = 0) {
    Boundary boundary;
    boundary.set_event(event);
    boundary.set_optimizer(optimizer);
    if (last_event_ == Boundary::FORWARD) flags |= Boundary::GRAPH_GREW;
    last_event_ = event;
    boundary.set_flags(flags | (in_closure_ ? Boundary::IN_OPTIMIZER : 0) |
                       (has_optimizer_ ? Boundary::HAS_OPTIMIZER : 0));
    assembler_.AddBoundary(++now_ns_, boundary);
  }

  StepAssembler assembler_{1, 0, [this](const pb::Record& record) {
                             if (!record.step().unfinished()) steps.push_back(record.step());
                           }};
  bool has_optimizer_;
  bool in_closure_ = false;
  Boundary::Event last_event_ = Boundary::EVENT_NONE;
  uint64_t now_ns_ = 0;
};

TEST_CASE("each kind of loop has one step in each turn, with its passes in their phases") {
  const auto [letters, batches, passes] = GENERATE(table<std::string, uint64_t, uint64_t>({
      {"DFB1", 1, 1},
      {"D[FB]", 1, 1},
      {"D[FBFBFB]", 1, 3},
      {"DDDFBFBFB1", 3, 3},
      {"DFB1FB2", 1, 2},
      {"DFB12", 1, 1},
      {"DFB1U", 1, 1},
      {"DFBU", 1, 1},
      {"FB", 0, 1},
      {"DFBC", 1, 1},
  }));
  CAPTURE(letters);
  const Loop loop(letters, 10);
  REQUIRE(loop.steps.size() == 10);
  const pb::Step& step = loop.steps[5];
  CHECK(step.phase_ns(pb::PHASE_DATA) == batches);
  CHECK(step.phase_ns(pb::PHASE_FORWARD) == passes);
  CHECK(step.phase_ns(pb::PHASE_BACKWARD) == passes);
  CHECK(step.phase_ns(pb::PHASE_EVAL) == 0);
}

TEST_CASE("validation and its batches are neither forward nor data") {
  const pb::Step step = Loop("DFB1DfDfDf", 10).steps.at(5);
  CHECK(step.phase_ns(pb::PHASE_EVAL) == 6);
  CHECK(step.phase_ns(pb::PHASE_DATA) == 1);
  CHECK(step.phase_ns(pb::PHASE_FORWARD) == 1);
}

std::string Times(int count, const std::string& letters) {
  return count == 0 ? "" : letters + Times(count - 1, letters);
}

TEST_CASE("passes after an optimizer's last update are steps only if the weights change") {
  const auto [look, steps] = GENERATE(table<std::string, size_t>({{"DFH", 5 + 41}, {"DFS", 5}}));
  CHECK(Loop(Times(5, "DFB1") + Times(20, "DFB") + look + Times(20, "DFB"), 1).steps.size() == steps);
}

TEST_CASE("an attack during validation is not part of a step") {
  const Loop loop(Times(5, "DFB1") + Times(10, "DFG"), 2);
  REQUIRE(loop.steps.size() == 10);
  CHECK(loop.steps[5].backward_passes() == 1);
  CHECK(loop.steps[5].phase_ns(pb::PHASE_BACKWARD) == 1);
  CHECK(loop.steps[5].phase_ns(pb::PHASE_EVAL) >= 30);
}

TEST_CASE("an attack in every step is training") {
  CHECK(Loop("DFGFGFB1", 10).steps.at(5).backward_passes() == 3);
}

TEST_CASE("a teacher that runs on the training batch is forward") {
  const pb::Step step = Loop("DfFB1", 10).steps.at(5);
  CHECK(step.phase_ns(pb::PHASE_EVAL) == 0);
  CHECK(step.phase_ns(pb::PHASE_FORWARD) == 2);
}

}  // namespace
}  // namespace stallwatch
