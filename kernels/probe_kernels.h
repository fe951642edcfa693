// Launches into the default stream, which return without waiting.
#pragma once

#include <cuda_runtime_api.h>

namespace stallwatch {

enum class Dtype { kFloat64, kFloat32, kTensorFloat32, kFloat16, kBrainFloat16 };

inline constexpr int kProbeBlockThreads = 256;

cudaError_t LaunchEmpty();

// Multiplies and adds in registers alone. `results` has a double for each thread.
cudaError_t LaunchArithmetic(Dtype dtype, int blocks, double* results);

// The floating-point operations of one block of LaunchArithmetic.
double OperationsPerBlock(Dtype dtype);

}  // namespace stallwatch
