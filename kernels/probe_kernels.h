// The kernels that the probes time. Each function launches into the default stream, and returns without
// waiting.
#pragma once

#include <cuda_runtime_api.h>

namespace stallwatch {

enum class Dtype { kFloat64, kFloat32, kTensorFloat32, kFloat16, kBrainFloat16 };

inline constexpr int kProbeBlockThreads = 256;

cudaError_t LaunchEmpty();

// Multiplies and adds in registers alone. `results` has a double for each thread.
cudaError_t LaunchArithmetic(Dtype dtype, int blocks, double* results);

// Returns the number of floating-point operations in one block of LaunchArithmetic.
double OperationsPerBlock(Dtype dtype);

}  // namespace stallwatch
