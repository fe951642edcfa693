// Finds the loops around a line of Python. A thread that waits inside the training loop may be stuck, while
// one that has left the loop may only be finished, and a stack does not show which loops are open.
//
// There is no parser here. The search goes up from the line, and takes each line with less indentation as the
// start of an enclosing block, until it meets a `def` or a `class`. Unusual layout, such as a continued line
// that is indented less than its statement, can mislead it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace stallwatch {

struct SourceLoops {
  std::vector<uint32_t> first_lines;  // innermost first, as far out as the function
  // Whether one of the loops is a `while`, or a `for` that takes its next item in this very line. Any other
  // `for` is taken to have an end.
  bool is_endless = false;
};

// `lines` is a file from its first line to the one in question. A loop's own first line is inside that loop.
SourceLoops LoopsAroundLastLine(std::span<const std::string_view> lines);

}  // namespace stallwatch
