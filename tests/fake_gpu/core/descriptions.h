// Fixed facts that the runtime and the driver both report. The two number these things alike.
#pragma once

#include <cuda_runtime_api.h>

namespace fake_gpu {

int DeviceAttribute(int device, cudaDeviceAttr attribute);
const char* ErrorName(cudaError_t error);
const char* ErrorText(cudaError_t error);

}  // namespace fake_gpu
