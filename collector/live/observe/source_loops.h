// Finds the loops around a line of Python, by indentation.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace stallwatch {

struct SourceLoops {
  std::vector<uint32_t> first_lines;  // innermost first, as far out as the function
  // One of them is a `while`, or a `for` that takes its next item in this very line. Any other `for` is taken
  // to have an end.
  bool is_endless = false;
};

// `lines` is a file from its first line to the one in question. A loop's own first line is inside that loop.
SourceLoops LoopsAroundLastLine(std::span<const std::string_view> lines);

}  // namespace stallwatch
