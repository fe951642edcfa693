// Launches as PyTorch does: many different kernels, each followed by a check for errors.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>

#include "proto/clock.h"

extern "C" void __cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*,
                                       void*, int*);
// The wrapper passes on the same number of words whatever the function takes, so the arguments are left out.
extern "C" int cublasLtMatmul();

namespace {

// About as many as a transformer's step has.
constexpr int kKernels = 200;

// Its address serves as the kernel's host stub.
char names[kKernels][48];

[[gnu::constructor]] void RegisterKernels() {
  for (char* name : names) {
    std::snprintf(name, sizeof(names[0]), "benchmark_kernel_%td",
                  (name - names[0]) / ptrdiff_t{sizeof(names[0])});
    __cudaRegisterFunction(nullptr, name, name, name, -1, nullptr, nullptr, nullptr, nullptr, nullptr);
  }
}

}  // namespace

// Launches each kernel `rounds` times. Returns the nanoseconds for one launch, or -1 if one failed.
extern "C" double TimeLaunches(int rounds) {
  const uint64_t begin_ns = stallwatch::NowNs();
  for (int round = 0; round < rounds; ++round) {
    for (const char* name : names) {
      if (cudaLaunchKernel(name, {}, {}, nullptr, 0, nullptr) != cudaSuccess) return -1;
      if (cudaGetLastError() != cudaSuccess) return -1;
    }
  }
  return static_cast<double>(stallwatch::NowNs() - begin_ns) / (rounds * kKernels);
}

// Does the same for as many calls of cuBLAS.
extern "C" double TimeProducts(int rounds) {
  const uint64_t begin_ns = stallwatch::NowNs();
  for (int call = 0; call < rounds * kKernels; ++call) {
    if (cublasLtMatmul() != 0) return -1;
  }
  return static_cast<double>(stallwatch::NowNs() - begin_ns) / (rounds * kKernels);
}
