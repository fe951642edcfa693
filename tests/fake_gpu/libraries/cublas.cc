// libcublas: products of matrices and vectors.
#include "core/context.h"
#include "libraries/gemm.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace fake_gpu {
namespace {

cublasStatus_t Multiply(cublasHandle_t handle, cudaDataType type, int m, int n, int k, int batches = 1,
                        cublasComputeType_t compute = CUBLAS_COMPUTE_32F) {
  constexpr int kModeBits = 0xF;  // the rest are flags
  const bool tensor_float =
      (handle->math & kModeBits) == CUBLAS_TF32_TENSOR_OP_MATH || compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  return LaunchGemm(handle->stream, ArithmeticOf(type, tensor_float), 1.0 * m * n * k * batches);
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (UseContext() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  *math = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t, cublasPointerMode_t* mode) {
  *mode = CUBLAS_POINTER_MODE_HOST;
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define TYPED_PRODUCTS(letter, T, type)                                                                      \
  cublasStatus_t cublas##letter##gemm_v2(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, \
                                         int n, int k, const T*, const T*, int, const T*, int, const T*, T*, \
                                         int) {                                                              \
    return Multiply(handle, type, m, n, k);                                                                  \
  }                                                                                                          \
  cublasStatus_t cublas##letter##gemmStridedBatched(                                                         \
      cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k, const T*, const T*,  \
      int, long long, const T*, int, long long, const T*, T*, int, long long, int batches) {                 \
    return Multiply(handle, type, m, n, k, batches);                                                         \
  }                                                                                                          \
  cublasStatus_t cublas##letter##gemv_v2(cublasHandle_t handle, cublasOperation_t, int m, int n, const T*,   \
                                         const T*, int, const T*, int, const T*, T*, int) {                  \
    return Multiply(handle, type, m, n, 1);                                                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

TYPED_PRODUCTS(S, float, CUDA_R_32F)
TYPED_PRODUCTS(D, double, CUDA_R_64F)
TYPED_PRODUCTS(C, cuComplex, CUDA_C_32F)
TYPED_PRODUCTS(Z, cuDoubleComplex, CUDA_C_64F)

cublasStatus_t cublasSgemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                             const float*, const void*, cudaDataType type, int, const void*, cudaDataType,
                             int, const float*, void*, cudaDataType, int) {
  return Multiply(handle, type, m, n, k);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                            const void*, const void*, cudaDataType type, int, const void*, cudaDataType, int,
                            const void*, void*, cudaDataType, int, cublasComputeType_t compute,
                            cublasGemmAlgo_t) {
  return Multiply(handle, type, m, n, k, 1, compute);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                                          int n, int k, const void*, const void*, cudaDataType type, int,
                                          long long, const void*, cudaDataType, int, long long, const void*,
                                          void*, cudaDataType, int, long long, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  return Multiply(handle, type, m, n, k, batches, compute);
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float*, int, const float*, int, float*) {
  return Multiply(handle, CUDA_R_32F, 1, 1, n);
}

cublasStatus_t cublasDdot(cublasHandle_t handle, int n, const double*, int, const double*, int, double*) {
  return Multiply(handle, CUDA_R_64F, 1, 1, n);
}

cublasStatus_t cublasDotEx(cublasHandle_t handle, int n, const void*, cudaDataType type, int, const void*,
                           cudaDataType, int, void*, cudaDataType, cudaDataType) {
  return Multiply(handle, type, 1, 1, n);
}

}  // extern "C"
}  // namespace fake_gpu
