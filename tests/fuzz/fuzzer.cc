#include "tests/fuzz/fuzzer.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

void stallwatch::Require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::abort();
}

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  const char* corpus = std::getenv("STALLWATCH_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : stallwatch::Seeds()) {
    std::ofstream(corpus + ("/seed-" + std::to_string(++number)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  stallwatch::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
