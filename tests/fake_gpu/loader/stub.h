// The two kinds of function that stubs.cmake writes for the rest of NVIDIA's headers, so that PyTorch finds
// every symbol that it imports. The stubs are weak, so a real definition replaces one. Neither kind looks at
// its arguments.
#pragma once

#include <cstdio>

#define FAKE_GPU_STUB(name, result) \
  extern "C" [[gnu::weak]] int name() { return result; }

// A function that is not implemented says so, once, since its caller may swallow the failure.
#define FAKE_GPU_MISSING(name, failure)                                                                      \
  extern "C" [[gnu::weak]] int name() {                                                                      \
    [[maybe_unused]] static const int said = std::fputs("fake_gpu: " #name " is not implemented\n", stderr); \
    return failure;                                                                                          \
  }
