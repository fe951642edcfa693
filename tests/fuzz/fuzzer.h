// Each fuzzer defines Fuzz and Seeds.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stallwatch {

void Fuzz(std::string_view input);

// Sound inputs to start from.
std::vector<std::string> Seeds();

// Aborts, so that libFuzzer keeps the input.
void Require(bool holds, const char* claim);

}  // namespace stallwatch
