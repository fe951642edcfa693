// Launches the kernel for a matrix product, for cuBLAS and cuBLASLt. The kernel has a name and a duration
// that fit the number format and the size, and computes nothing.
#pragma once

#include <cublas_v2.h>

#include "core/launch.h"

namespace fake_gpu {

inline Arithmetic ArithmeticOf(cudaDataType type, bool tensor_float) {
  switch (type) {
    case CUDA_R_64F:
    case CUDA_C_64F:
      return Arithmetic::kFloat64;
    case CUDA_R_32F:
    case CUDA_C_32F:
      return tensor_float ? Arithmetic::kTensorFloat32 : Arithmetic::kFloat32;
    case CUDA_R_16BF:
      return Arithmetic::kBrainFloat16;
    default:
      return Arithmetic::kFloat16;
  }
}

// The names follow those among the strings of libcublasLt 13.4, from which tools read the number format.
inline cublasStatus_t LaunchGemm(cudaStream_t stream, Arithmetic format, double multiplications) {
  constexpr const char* kNames[] = {"cutlass_80_tensorop_d884gemm_64x64_16x4_nn", "ampere_sgemm_128x64_nn",
                                    "cutlass_80_tensorop_s1688gemm_128x128_nn",
                                    "ampere_fp16_s16816gemm_fp16_128x128_nn",
                                    "ampere_bf16_s16816gemm_bf16_128x128_nn"};
  const cudaError_t error = LaunchLibraryKernel(kNames[static_cast<int>(format)], stream,
                                                ArithmeticTime(2 * multiplications, format));
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace fake_gpu
