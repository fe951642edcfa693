// The frame around the driver's calls, which lets CUPTI see them and gives them a context. The driver numbers
// its errors as the runtime does, so the core's functions serve both.
#pragma once

#include "core/api_call.h"
#include "core/context.h"

namespace fake_gpu {

inline CUresult ToDriver(cudaError_t error) { return static_cast<CUresult>(error); }

template <typename Target, typename Value>
CUresult Answer(Target* target, Value value) {
  if (!target) return CUDA_ERROR_INVALID_VALUE;
  *target = value;
  return CUDA_SUCCESS;
}

}  // namespace fake_gpu

// Runs a core function as the driver call `name`, in the thread's context.
#define CALL(name, ...)                                                       \
  fake_gpu::ToDriver(fake_gpu::ApiCall(FAKE_GPU_DRIVER_ID(name)).Return([&] { \
    FAKE_GPU_TRY(fake_gpu::UseContext());                                     \
    return __VA_ARGS__;                                                       \
  }()))
