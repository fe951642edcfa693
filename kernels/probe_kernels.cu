#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include "kernels/probe_kernels.h"

namespace stallwatch {
namespace {

namespace wmma = nvcuda::wmma;

// Each thread keeps this many independent sums, so that an arithmetic unit never waits for its own last
// result.
constexpr int kChains = 4;
// These rounds are meant to take a few milliseconds on a large GPU: long against a launch, and short against
// a display's watchdog.
constexpr int kScalarRounds = 16384;
constexpr int kTensorRounds = 2048;
constexpr int kTile = 16;
constexpr int kTensorFloatDepth = 8;
constexpr int kWarpThreads = 32;

__device__ double& ResultOfThread(double* results) { return results[blockIdx.x * blockDim.x + threadIdx.x]; }

// `factor` is an argument, and each chain starts apart, so that the compiler can fold nothing.
template <typename T>
__device__ void MultiplyScalars(T factor, double* results) {
  T sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = threadIdx.x + chain;
#pragma unroll 32
  for (int round = 0; round < kScalarRounds; ++round) {
    for (T& sum : sums) sum = fma(sum, factor, factor);
  }
  T total = 0;
  for (const T sum : sums) total += sum;
  ResultOfThread(results) = total;
}

#if __CUDA_ARCH__ >= 700
template <typename Input, int kDepth>
__device__ void MultiplyTiles(float factor, double* results) {
  wmma::fragment<wmma::matrix_a, kTile, kTile, kDepth, Input, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, kTile, kTile, kDepth, Input, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, kTile, kTile, kDepth, float> sums[kChains];
  // A tile is several instructions, which would be merged if their inputs were equal.
  for (int i = 0; i < a.num_elements; ++i) a.x[i] = factor * (i + 1);
  for (int i = 0; i < b.num_elements; ++i) b.x[i] = factor / (i + 1);
  for (int chain = 0; chain < kChains; ++chain) wmma::fill_fragment(sums[chain], factor * chain);
#pragma unroll 4
  for (int round = 0; round < kTensorRounds; ++round) {
    for (auto& sum : sums) wmma::mma_sync(sum, a, b, sum);
  }
  float total = 0;
  for (const auto& sum : sums) {
    for (int i = 0; i < sum.num_elements; ++i) total += sum.x[i];
  }
  ResultOfThread(results) = total;
}
#endif

__global__ void EmptyKernel() {}
__global__ void Float64Kernel(float factor, double* results) { MultiplyScalars<double>(factor, results); }
__global__ void Float32Kernel(float factor, double* results) { MultiplyScalars<float>(factor, results); }

// The next three kernels are empty on GPUs without the hardware, where the caller must not time them.
__global__ void Float16Kernel(float factor, double* results) {
#if __CUDA_ARCH__ >= 700
  MultiplyTiles<half, kTile>(factor, results);
#endif
}

__global__ void BrainFloat16Kernel(float factor, double* results) {
#if __CUDA_ARCH__ >= 800
  MultiplyTiles<__nv_bfloat16, kTile>(factor, results);
#endif
}

__global__ void TensorFloat32Kernel(float factor, double* results) {
#if __CUDA_ARCH__ >= 800
  MultiplyTiles<wmma::precision::tf32, kTensorFloatDepth>(factor, results);
#endif
}

}  // namespace

cudaError_t LaunchEmpty() {
  EmptyKernel<<<1, 1>>>();
  return cudaGetLastError();
}

cudaError_t LaunchArithmetic(Dtype dtype, int blocks, double* results) {
  auto* kernel = Float32Kernel;
  if (dtype == Dtype::kFloat64) kernel = Float64Kernel;
  if (dtype == Dtype::kTensorFloat32) kernel = TensorFloat32Kernel;
  if (dtype == Dtype::kFloat16) kernel = Float16Kernel;
  if (dtype == Dtype::kBrainFloat16) kernel = BrainFloat16Kernel;
  kernel<<<blocks, kProbeBlockThreads>>>(0.5F, results);
  return cudaGetLastError();
}

double OperationsPerBlock(Dtype dtype) {
  // Each round is a multiplication and an addition.
  constexpr double kPerRound = 2.0 * kChains * kProbeBlockThreads;
  if (dtype == Dtype::kFloat64 || dtype == Dtype::kFloat32) return kPerRound * kScalarRounds;
  const int depth = dtype == Dtype::kTensorFloat32 ? kTensorFloatDepth : kTile;
  return kPerRound * kTensorRounds * kTile * kTile * depth / kWarpThreads;
}

}  // namespace stallwatch
