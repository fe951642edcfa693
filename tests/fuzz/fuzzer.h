// What each fuzzer must define, and the check that they share. fuzzer.cc connects these to libFuzzer.
//
// The fuzzers cover the code that reads bytes which stallwatch did not write, or which a broken job may have
// overwritten. Random bytes seldom get past the first check of such a reader, so each fuzzer also makes valid
// inputs to start from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stallwatch {

// Runs the code under test on one input.
void Fuzz(std::string_view input);

// Returns valid inputs, which are written to the corpus at the start.
std::vector<std::string> Seeds();

// Aborts unless the claim holds, so that libFuzzer keeps the input.
void Require(bool holds, const char* claim);

}  // namespace stallwatch
