// Initialisation, each thread's device, primary contexts and the sticky error. Devices go by ordinal.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "core/machine.h"

// Returns from the caller unless `call` succeeds.
#define FAKE_GPU_TRY(call)                                                    \
  do {                                                                        \
    if (const cudaError_t error = (call); error != cudaSuccess) return error; \
  } while (false)

namespace fake_gpu {

// Fails where no device is visible, and in a child forked after the first success.
cudaError_t Initialize();
bool InForkedChild();

int DeviceCount();
cudaError_t CheckDevice(int device);
int MachineIndex(int device);
const DeviceSettings& SettingsOf(int device);

int CurrentDevice();
cudaError_t SetDevice(int device);

// The start of every call that needs a context: makes one if need be, and reports a sticky error.
cudaError_t UseContext();

CUcontext RetainContext(int device);
bool HasContext(int device);
CUcontext CurrentContext();  // null on a thread that has used none
void SetContext(CUcontext context);
int DeviceOf(CUcontext context);

cudaError_t StickyError();
void RaiseFault(int device, cudaError_t error);

// This process's entry in the shared state.
Machine::Process& ThisProcess();

// Whether FAKE_GPU_SLOWDOWN and FAKE_GPU_THROTTLE apply yet.
bool SlowdownBegun(Nanos now);

}  // namespace fake_gpu
