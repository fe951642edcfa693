// libcudnn: handles, versions and batch normalisation.
#include <functional>
#include <numeric>

#include "core/context.h"
#include "libraries/cudnn_handle.h"

struct cudnnTensorStruct {
  double elements = 0;
};

namespace fake_gpu {
namespace {

constexpr double kNormalizedPerNanosecond = 100;

cudnnStatus_t Normalize(cudnnHandle_t handle, const char* kernel, cudnnTensorDescriptor_t input) {
  return handle->Launch(kernel, input->elements / kNormalizedPerNanosecond);
}

cudnnStatus_t NoSpace(size_t* size) {
  *size = 0;
  return CUDNN_STATUS_SUCCESS;
}

using Tensor = cudnnTensorDescriptor_t;

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int* value) {
  *value = type == MAJOR_VERSION ? CUDNN_MAJOR : type == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                              : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char* message, size_t size) {
  if (size > 0) *message = '\0';
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (UseContext() != cudaSuccess) return CUDNN_STATUS_NOT_INITIALIZED;
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(Tensor* tensor) {
  *tensor = new cudnnTensorStruct;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(Tensor tensor, cudnnDataType_t, int rank, const int sizes[],
                                         const int[]) {
  tensor->elements = std::accumulate(sizes, sizes + rank, 1.0, std::multiplies());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(Tensor tensor) {
  delete tensor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                       cudnnBatchNormOps_t, Tensor, Tensor,
                                                                       Tensor, Tensor,
                                                                       cudnnActivationDescriptor_t,
                                                                       size_t* size) {
  return NoSpace(size);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                cudnnBatchNormOps_t, Tensor, Tensor, Tensor,
                                                                Tensor, Tensor, Tensor,
                                                                cudnnActivationDescriptor_t, size_t* size) {
  return NoSpace(size);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t,
                                                                   cudnnActivationDescriptor_t, Tensor,
                                                                   size_t* size) {
  return NoSpace(size);
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(cudnnHandle_t handle, cudnnBatchNormMode_t, const void*,
                                                      const void*, Tensor input, const void*, Tensor, void*,
                                                      Tensor, const void*, const void*, const void*,
                                                      const void*, double) {
  return Normalize(handle, "cudnn::bn_fw_inf_1C11_kernel_NCHW", input);
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t, cudnnBatchNormOps_t, const void*, const void*, Tensor input,
    const void*, Tensor, const void*, Tensor, void*, Tensor, const void*, const void*, double, void*, void*,
    double, void*, void*, cudnnActivationDescriptor_t, void*, size_t, void*, size_t) {
  return Normalize(handle, "cudnn::bn_fw_tr_1C11_kernel_NCHW", input);
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(cudnnHandle_t handle, cudnnBatchNormMode_t,
                                                cudnnBatchNormOps_t, const void*, const void*, const void*,
                                                const void*, Tensor input, const void*, Tensor, const void*,
                                                Tensor, const void*, Tensor, void*, Tensor, void*, Tensor,
                                                const void*, const void*, void*, void*, double, const void*,
                                                const void*, cudnnActivationDescriptor_t, void*, size_t,
                                                void*, size_t) {
  return Normalize(handle, "cudnn::bn_bw_1C11_kernel_new", input);
}

}  // extern "C"
}  // namespace fake_gpu
