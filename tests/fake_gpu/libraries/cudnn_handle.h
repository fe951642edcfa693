// cuDNN's handle, which its legacy interface and its backend interface share. The handle only remembers the
// stream on which their kernels are launched.
#pragma once

#include <cudnn.h>

#include "core/launch.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;

  cudnnStatus_t Launch(const char* kernel, fake_gpu::Nanos work) const {
    const cudaError_t error = fake_gpu::LaunchLibraryKernel(kernel, stream, work);
    return error == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
  }
};
