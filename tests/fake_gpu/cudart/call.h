// The frame around every runtime call: CUPTI sees it, and a failure becomes the thread's last error.
#pragma once

#include "core/api_call.h"
#include "core/context.h"

namespace fake_gpu {

inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t Remember(cudaError_t result) {
  if (result != cudaSuccess && result != cudaErrorNotReady) last_error = result;
  return result;
}

// For a call that works without a context, and so also after a sticky error.
template <typename Body>
cudaError_t Query(ApiCall&& call, Body body) {
  const cudaError_t ready = Initialize();
  return call.Return(Remember(ready == cudaSuccess ? body() : ready));
}

template <typename Body>
cudaError_t InContext(ApiCall&& call, Body body) {
  const cudaError_t ready = UseContext();
  return call.Return(Remember(ready == cudaSuccess ? body() : ready));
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

// Used as `return CALL(cudaFree, 3020, Free(address));`, with the version in CUPTI's id for the function.
#define CALL(name, version, ...) \
  fake_gpu::InContext(fake_gpu::ApiCall(FAKE_GPU_RUNTIME_ID(name, version)), [&] { return __VA_ARGS__; })
#define QUERY(name, version, ...) \
  fake_gpu::Query(fake_gpu::ApiCall(FAKE_GPU_RUNTIME_ID(name, version)), [&] { return __VA_ARGS__; })
