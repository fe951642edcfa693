// Generated code shows new stacks without end.
#include <malloc.h>

#include "collector/live/rings/ring_stacks.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

size_t HeapBytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

class GeneratedCode {
 public:
  // Shows the stack of that generated function, as a ring does, and returns its hash.
  uint64_t Call(uint64_t number) {
    pb::Stack stack;
    stack.set_id(((number + 1) * 0x9E3779B97F4A7C15) | 1);
    for (const std::string& function : {"generated_" + std::to_string(number), std::string("<module>")}) {
      pb::Frame& frame = *stack.add_frames();
      frame.set_file("<generated>");
      frame.set_function(function);
    }
    rings.Define(stack, 0);
    return stack.id();
  }

  void CallEach(uint64_t first, uint64_t end) {
    for (uint64_t number = first; number < end; ++number) Call(number);
  }

  uint64_t newest_id = 0;
  std::string newest_function;
  StackTable table{[this](const pb::Record& record) {
    newest_id = record.stack().id();
    if (!record.stack().frames().empty()) newest_function = record.stack().frames(0).function();
  }};
  RingStacks rings{table, 0};
};

TEST_CASE("memory is flat under 100,000 distinct stacks") {
  const size_t at_first = HeapBytes();
  GeneratedCode code;
  code.CallEach(0, 25'000);
  const size_t early = HeapBytes();
  const uint64_t defined_early = code.newest_id;
  code.CallEach(25'000, 100'000);
  CHECK(early - at_first < (8 << 20));
  CHECK(HeapBytes() < early + (256 << 10));
  CHECK(code.newest_id == defined_early);
  CHECK(code.table.has_shortened());
}

TEST_CASE("past the budget, a stack that recurs gets in whole") {
  GeneratedCode code;
  code.CallEach(0, 20'000);
  for (int time = 0; time < 2; ++time) code.Call(777'777);
  CHECK(code.newest_function != "generated_777777");
  code.Call(777'777);
  CHECK(code.newest_function == "generated_777777");
}

TEST_CASE("past the budget, an error keeps its line") {
  GeneratedCode code;
  code.CallEach(0, 20'000);
  pb::Record record;
  record.mutable_loss()->set_kind(pb::Loss::NOT_A_NUMBER);
  record.mutable_loss()->set_stack(code.Call(777'777));
  code.rings.Resolve(record);
  CHECK(code.newest_function == "generated_777777");
  CHECK(record.loss().stack() == code.newest_id);
}

}  // namespace
}  // namespace stallwatch
