#include "collector/base/stack_numbering.h"

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

pb::Frame Line(uint32_t line) {
  pb::Frame frame;
  frame.set_file("train.py");
  frame.set_line(line);
  return frame;
}

TEST_CASE("each frame is defined once, by the next new stack") {
  StackNumbering numbering;
  pb::Stack stack;
  numbering.AddFrame(Line(10)).definition->set_source("loss.backward()");
  CHECK(numbering.AddStack({0}, stack).id == 1);
  REQUIRE(stack.frames_size() == 1);
  CHECK(stack.frames(0).source() == "loss.backward()");

  CHECK(numbering.AddFrame(Line(10)).definition == nullptr);
  CHECK(numbering.AddFrame(Line(20)).index == 1);
  const StackNumbering::NumberedStack again = numbering.AddStack({0}, stack);
  CHECK(again.id == 1);
  CHECK_FALSE(again.is_new);

  CHECK(numbering.AddStack({1, 0}, stack).is_new);
  CHECK(stack.id() == 2);
  CHECK(stack.frame_indexes_size() == 2);
  REQUIRE(stack.frames_size() == 1);
  CHECK(stack.frames(0).line() == 20);
}

}  // namespace
}  // namespace stallwatch
