// libcublasLt: descriptors, one algorithm, and the product.
#include <cublasLt.h>

#include <cmath>
#include <cstring>

#include "libraries/gemm.h"

namespace fake_gpu {
namespace {

struct Layout {
  cudaDataType type;
  double elements;
  int32_t batches = 1;
};

struct Product {
  cublasComputeType_t compute;
};

Layout& ToLayout(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<Layout*>(handle); }

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{type, 1.0 * rows * columns});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    std::memcpy(&ToLayout(layout).batches, value, sizeof(int32_t));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &ToLayout(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t) {
  *product = reinterpret_cast<cublasLtMatmulDesc_t>(new Product{compute});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  delete reinterpret_cast<Product*>(product);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  results[0] = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product, const void*, const void*,
                              cublasLtMatrixLayout_t a, const void*, cublasLtMatrixLayout_t b, const void*,
                              const void*, cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
  // The matrices have mk, kn and mn elements, whichever are transposed.
  const double multiplications =
      std::sqrt(ToLayout(a).elements * ToLayout(b).elements * ToLayout(d).elements);
  const bool tensor_float = reinterpret_cast<Product*>(product)->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  return LaunchGemm(stream, ArithmeticOf(ToLayout(a).type, tensor_float),
                    multiplications * ToLayout(d).batches);
}

}  // extern "C"
}  // namespace fake_gpu
