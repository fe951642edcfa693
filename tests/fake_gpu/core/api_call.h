// Marks the public calls in flight on this thread, for correlation ids and for CUPTI.
#pragma once

#include <cupti.h>

#include "core/work.h"

// The leading arguments of an ApiCall, from the name that CUPTI gives to the function.
#define FAKE_GPU_RUNTIME_ID(name, version) \
  CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name##_v##version, #name
#define FAKE_GPU_DRIVER_ID(name) CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, #name

namespace fake_gpu {

class Tracer;

struct ApiCall {
  ApiCall(CUpti_CallbackDomain domain, uint32_t id, const char* name, const void* parameters = nullptr,
          const char* symbol = nullptr);
  ApiCall(const ApiCall&) = delete;
  ApiCall& operator=(const ApiCall&) = delete;
  ~ApiCall();

  cudaError_t Return(cudaError_t error) { return result = error; }

  // The call that the program made; a driver call inside a runtime call shares its correlation id.
  static const ApiCall* Outermost();

  CUpti_CallbackDomain domain;
  uint32_t id;
  const char* name;
  const void* parameters;
  const char* symbol;
  uint32_t correlation;
  cudaError_t result = cudaSuccess;

  // The tracer's own, kept from entry to exit.
  Tracer* tracer;
  Nanos start = 0;
  uint64_t correlation_data = 0;
};

// Called on the program's thread with no lock held, since it calls the program back.
class Tracer {
 public:
  virtual void Enter(ApiCall& call) = 0;
  virtual void Exit(ApiCall& call) = 0;
  virtual void Queue(Operation& operation, const Stream& stream) = 0;

 protected:
  ~Tracer() = default;
};

std::atomic<Tracer*>& ActiveTracer();

}  // namespace fake_gpu
