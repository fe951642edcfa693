// Finds the loops around a line of Python, by indentation.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace stallwatch {

// `lines` is a file from its first line to the one in question. Returns the numbers of the lines that begin
// the loops around it, innermost first, as far out as its function. A loop's own first line is inside that
// loop.
std::vector<uint32_t> LoopsAroundLastLine(std::span<const std::string_view> lines);

}  // namespace stallwatch
