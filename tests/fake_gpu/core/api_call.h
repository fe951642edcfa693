// Marks the public calls that are in flight on this thread. Each call makes an ApiCall on its stack.
//
// CUPTI reports the entry to and the exit from every call, and ties GPU work to the call that queued it by a
// correlation id. The other libraries must not depend on libcupti, so it plugs in here as a Tracer. Calls
// nest, as when the runtime calls the driver, and only the outermost one gets a new id.
#pragma once

#include <cupti.h>

#include "core/work.h"

// These give the leading arguments of an ApiCall, from the name that CUPTI has for the function.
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

  cudaError_t Return(cudaError_t error) {
    result = error;
    return error;
  }

  // Returns the call that the program itself made on this thread, or null.
  static const ApiCall* Outermost();

  CUpti_CallbackDomain domain;
  uint32_t id;
  const char* name;
  const void* parameters;
  const char* symbol;
  uint32_t correlation;
  cudaError_t result = cudaSuccess;

  // The tracer keeps these from the call's entry to its exit.
  Tracer* tracer;
  Nanos start = 0;
  uint64_t correlation_data = 0;
};

// A Tracer is called on the program's thread with no lock held, since it calls the program back.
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
