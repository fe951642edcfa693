// libcudnn: the backend interface, by which PyTorch runs convolutions. Every graph has one engine.
#include <functional>
#include <numeric>

#include "libraries/cudnn_handle.h"

namespace fake_gpu {
namespace {

// A descriptor keeps only what the launch needs. That passes from tensors to an operation, and on through
// its graph, engine and configuration to the plan.
struct Descriptor {
  const char* kernel = nullptr;
  Arithmetic format = Arithmetic::kTensorFloat32;
  double elements = 1;
  double outer_size = 1;
  double operations = 0;
};

Descriptor& ToDescriptor(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

Arithmetic ArithmeticOf(cudnnDataType_t type) {
  if (type == CUDNN_DATA_DOUBLE) return Arithmetic::kFloat64;
  if (type == CUDNN_DATA_BFLOAT16) return Arithmetic::kBrainFloat16;
  return type == CUDNN_DATA_FLOAT ? Arithmetic::kTensorFloat32 : Arithmetic::kFloat16;
}

// Each output element takes one multiplication and one addition for each weight of its filter.
void Absorb(Descriptor& parent, cudnnBackendAttributeName_t role, const Descriptor& child) {
  const auto take_filter = [&](const char* kernel) {
    parent.kernel = kernel;
    parent.format = child.format;
    parent.operations = 2 * child.elements / child.outer_size;
  };
  switch (role) {
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W:
      return take_filter("sm80_xmma_fprop_implicit_gemm_cudnn");
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W:
      return take_filter("sm80_xmma_dgrad_implicit_gemm_cudnn");
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW:
      return take_filter("sm80_xmma_wgrad_implicit_gemm_cudnn");
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY:
      parent.elements = child.elements;
      return;
    default:
      if (child.kernel) parent = child;
  }
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  Descriptor& descriptor = ToDescriptor(handle);
  if (name == CUDNN_ATTR_TENSOR_DIMENSIONS) {
    const auto* sizes = static_cast<const int64_t*>(values);
    descriptor.elements = std::accumulate(sizes, sizes + count, 1.0, std::multiplies());
    descriptor.outer_size = sizes[0];
  } else if (name == CUDNN_ATTR_TENSOR_DATA_TYPE) {
    descriptor.format = ArithmeticOf(*static_cast<const cudnnDataType_t*>(values));
  } else if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* children = static_cast<const cudnnBackendDescriptor_t*>(values);
    for (int64_t index = 0; index < count; ++index) Absorb(descriptor, name, ToDescriptor(children[index]));
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted, int64_t* count,
                                       void* values) {
  const bool descriptor = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE ||
                          name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG;
  const bool number = type == CUDNN_TYPE_INT64;
  if (count) *count = descriptor || number;
  if (wanted == 0 || !values) return CUDNN_STATUS_SUCCESS;
  if (descriptor) ToDescriptor(*static_cast<cudnnBackendDescriptor_t*>(values)) = ToDescriptor(handle);
  if (number) *static_cast<int64_t*>(values) = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t) {
  const Descriptor& work = ToDescriptor(plan);
  return handle->Launch(work.kernel ? work.kernel : "cudnn_generated_fusion",
                        ArithmeticTime(work.operations * work.elements, work.format));
}

}  // extern "C"
}  // namespace fake_gpu
