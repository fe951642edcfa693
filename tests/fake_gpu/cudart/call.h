// The frame around every call of the runtime. It lets CUPTI see the call, initialises CUDA, and makes a
// failure the thread's last error. A function that skipped it would be invisible to CUPTI, and would work
// after a fault.
#pragma once

#include "core/api_call.h"
#include "core/context.h"

namespace fake_gpu {

inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t Remember(cudaError_t result) {
  if (result != cudaSuccess && result != cudaErrorNotReady) last_error = result;
  return result;
}

// Runs a call that works without a context, and so also after a sticky error.
template <typename Body>
cudaError_t Query(ApiCall&& call, Body body) {
  cudaError_t result = Initialize();
  if (result == cudaSuccess) result = body();
  return call.Return(Remember(result));
}

template <typename Body>
cudaError_t InContext(ApiCall&& call, Body body) {
  cudaError_t result = UseContext();
  if (result == cudaSuccess) result = body();
  return call.Return(Remember(result));
}

template <typename Target, typename Value>
cudaError_t Answer(Target* target, Value value) {
  if (!target) return cudaErrorInvalidValue;
  *target = value;
  return cudaSuccess;
}

// Code built with per-thread default streams calls the _ptsz names, where null means that stream.
inline cudaStream_t PerThread(cudaStream_t stream) { return stream ? stream : cudaStreamPerThread; }

}  // namespace fake_gpu

// Write `return CALL(cudaFree, 3020, Free(address));`. The number is the version in CUPTI's id for the
// function.
#define CALL(name, version, ...) \
  fake_gpu::InContext(fake_gpu::ApiCall(FAKE_GPU_RUNTIME_ID(name, version)), [&] { return __VA_ARGS__; })
#define QUERY(name, version, ...) \
  fake_gpu::Query(fake_gpu::ApiCall(FAKE_GPU_RUNTIME_ID(name, version)), [&] { return __VA_ARGS__; })
