// The fixed facts that the runtime and the driver both report: a device's attributes, and the names and texts
// of errors. The two APIs number these alike, so one table serves both.
#pragma once

#include <cuda_runtime_api.h>

namespace fake_gpu {

int DeviceAttribute(int device, cudaDeviceAttr attribute);
const char* ErrorName(cudaError_t error);
const char* ErrorText(cudaError_t error);

}  // namespace fake_gpu
