// The two kinds of function that stubs.cmake writes. Neither looks at its arguments.
#pragma once

#include <cstdio>

#define FAKE_GPU_STUB(name, result) \
  extern "C" [[gnu::weak]] int name() { return result; }

// Says so once, since a caller may swallow the failure.
#define FAKE_GPU_MISSING(name, failure)                                                                      \
  extern "C" [[gnu::weak]] int name() {                                                                      \
    [[maybe_unused]] static const int said = std::fputs("fake_gpu: " #name " is not implemented\n", stderr); \
    return failure;                                                                                          \
  }
