#include "collector/live/observe/source_lines.h"

#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

TEST_CASE("lines are counted as Python counts them, however they end") {
  const std::string end = GENERATE("\n", "\r\n", "\r");
  const Scratch folder;
  pb::Frame frame;
  frame.set_file(WriteBytes(folder / "train.py", "first" + end + end + "  third" + end + "fourth"));
  frame.set_line(3);
  SourceLines().AddTo(frame, 0);
  CHECK(frame.source() == "third");
}

}  // namespace
}  // namespace stallwatch
