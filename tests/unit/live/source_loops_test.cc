#include "collector/live/observe/source_loops.h"

#include <absl/strings/str_split.h>

#include <string>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

using Loops = std::vector<uint32_t>;

SourceLoops Find(const std::string& text) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  return LoopsAroundLastLine(std::vector<std::string_view>(lines.begin(), lines.end()));
}

Loops LoopsAtEnd(const std::string& text) { return Find(text).first_lines; }

TEST_CASE("a loop is endless if it is a while, or waits for its next item") {
  CHECK(Find("while True:\n  for a in b:\n    f()").is_endless);
  CHECK(Find("for task in iter(tasks.get, None):").is_endless);
  CHECK_FALSE(Find("for fold in range(5):\n  results.get()").is_endless);
}

TEST_CASE("the loops around a line are given innermost first") {
  CHECK(LoopsAtEnd("while(True):\n  async for x in y:\n    if x:\n      f()") == Loops{2, 1});
  CHECK(LoopsAtEnd("for a in b:\n\tf()\n\twhile g():") == Loops{3, 1});
}

TEST_CASE("a loop that has ended, or is outside the function, is not around a line") {
  CHECK(LoopsAtEnd("for a in b:\n  f()\ng()").empty());
  CHECK(LoopsAtEnd("for a in b:\n  async def f():\n    g()").empty());
  CHECK(LoopsAtEnd("format_all(\n  a,").empty());
  CHECK(LoopsAtEnd("").empty());
}

TEST_CASE("comments, text and brackets at the margin do not end a loop") {
  CHECK(LoopsAtEnd("for a in b:\n# f()\n\n  g()") == Loops{1});
  CHECK(LoopsAtEnd("for a in (\n  b,\n):\n  g()") == Loops{1});
  CHECK(LoopsAtEnd("for a in b:\n  f('''\nwhile this\nis text''')\n  g()") == Loops{1});
}

}  // namespace
}  // namespace stallwatch
