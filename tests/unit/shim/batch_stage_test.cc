// When blocks of memory grow old, in each kind of loop.
#include "shim/hooks/torch/memory/batch_stage.h"

#include <map>
#include <string>

#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

// Each letter of `loop` stands for some boundaries, and `g` for a graph that grows. Returns the letters with
// a bar after each one at which blocks grow old.
std::string MarkEndsOfBatches(BatchStage& stage, std::string_view loop) {
  using enum wire::Event;
  const std::map<char, std::vector<std::pair<wire::Event, uint32_t>>> boundaries = {
      {'D', {{kDataBegin, wire::kInData}, {kDataEnd, 0}}},
      {'F', {{kForward, wire::kSameModule}}},
      {'f', {{kForward, 0}}},
      {'N', {{kForwardNoGrad, wire::kSameModule}}},
      {'n', {{kForwardNoGrad, 0}}},
      {'B', {{kBackwardBegin, wire::kInBackward}, {kBackwardEnd, 0}}},
      {'G',
       {{kBackwardBegin, wire::kInBackward | wire::kCreatesGraph},
        {kBackwardEnd, wire::kCreatesGraph | wire::kReturnsGradients}}},
      {'U', {{kOptimizerBegin, wire::kInOptimizer}, {kOptimizerEnd, 0}}}};
  std::string marked;
  uint32_t growth = 0;
  for (const char letter : loop) {
    marked += letter;
    if (letter == 'g') {
      growth = wire::kGraphGrew;
      continue;
    }
    for (const auto& [event, flags] : boundaries.at(letter)) {
      if (stage.AddBoundary(event, flags | std::exchange(growth, 0)) != BatchStage::kNoChange) marked += '|';
    }
  }
  return marked;
}

TEST_CASE("blocks grow old once nothing of their batch is left to do") {
  const auto [name, marked] = GENERATE(table<std::string, std::string>({
      {"plain training", "DFgBU|D|FgBU|"},
      {"gradient accumulation", "DFgBD|FgBU|D|DF"},
      {"accumulation without a loader", "FgBF|gBU|"},
      {"a teacher and two views", "nfgFgBU|"},
      {"losses of several batches in one graph", "DFgDFgDFgBU|"},
      {"a gradient penalty", "FgGfgBU|"},
      {"no module and no optimizer", "gBgB|gB|"},
      {"validation", "FgBU|D|ND|ND|N"},
      {"validation after logging with gradients", "FgBU|gNN|N|"},
      {"validation with gradients", "FgBU|FgFgFg"},
      {"a frozen model", "FF|F|"},
  }));
  INFO(name);
  std::string loop = marked;
  std::erase(loop, '|');
  BatchStage stage;
  CHECK(MarkEndsOfBatches(stage, loop) == marked);
}

TEST_CASE("the calls of one graph are counted, and set-up lasts until a module is called") {
  BatchStage stage;
  MarkEndsOfBatches(stage, "DD");
  CHECK(stage.origin() == wire::MemoryOrigin::kSetUp);
  MarkEndsOfBatches(stage, "FgBUFgfgFgFg");
  CHECK(stage.calls() == 3);
  MarkEndsOfBatches(stage, "B");
  CHECK(stage.calls() == 0);
  CHECK(stage.origin() == wire::MemoryOrigin::kBetween);
}

}  // namespace
}  // namespace stallwatch::shim
