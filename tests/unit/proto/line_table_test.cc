#include "proto/cpython/line_table.h"

#include <climits>
#include <vector>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

TEST_CASE("a line that garbage takes out of range wraps, in each format") {
  // Each table goes back by one line.
  const auto [minor_version, bytes] =
      GENERATE(table<int, std::vector<int>>({{8, {0, 0xFF}}, {10, {2, 0xFF}}, {11, {0x80 | 13 << 3, 3}}}));
  const auto line_from = [version = minor_version, table = bytes](int first_line) {
    auto next_byte = [&, place = size_t{0}]() mutable { return place < table.size() ? table[place++] : -1; };
    return FindLine(version, first_line, 0, next_byte);
  };
  CHECK(line_from(7) == 6);
  CHECK(line_from(INT_MIN) == INT_MAX);
}

}  // namespace
}  // namespace stallwatch
