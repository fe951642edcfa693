// Finds the few functions of the CUDA driver, and of PyTorch, with which the shim records its own events.
//
// The driver is used and not the runtime, since its calls leave the job's last error alone, never make a
// context, and are the same for every copy of the runtime.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>

namespace stallwatch::shim {

// The second name is the one that every driver since CUDA 11 exports.
#define STALLWATCH_DRIVER_FUNCTIONS(X)                                       \
  X(create_event, "cuEventCreate", cuEventCreate)                            \
  X(destroy_event, "cuEventDestroy_v2", cuEventDestroy)                      \
  X(record_event, "cuEventRecord", cuEventRecord)                            \
  X(query_event, "cuEventQuery", cuEventQuery)                               \
  X(elapsed_time, "cuEventElapsedTime", cuEventElapsedTime)                  \
  X(current_context, "cuCtxGetCurrent", cuCtxGetCurrent)                     \
  X(current_device, "cuCtxGetDevice", cuCtxGetDevice)                        \
  X(push_context, "cuCtxPushCurrent_v2", cuCtxPushCurrent)                   \
  X(pop_context, "cuCtxPopCurrent_v2", cuCtxPopCurrent)                      \
  X(context_state, "cuDevicePrimaryCtxGetState", cuDevicePrimaryCtxGetState) \
  X(retain_context, "cuDevicePrimaryCtxRetain", cuDevicePrimaryCtxRetain)    \
  X(query_stream, "cuStreamQuery", cuStreamQuery)                            \
  X(is_capturing, "cuStreamIsCapturing", cuStreamIsCapturing)                \
  X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", cuThreadExchangeStreamCaptureMode)

struct DriverApi {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define STALLWATCH_DECLARE(member, symbol, declared) decltype(&::declared) member = nullptr;
  STALLWATCH_DRIVER_FUNCTIONS(STALLWATCH_DECLARE)
#undef STALLWATCH_DECLARE
};

extern constinit DriverApi driver;

// Fills `driver` from the library that the job has loaded. Returns false if there is none, or no PyTorch for
// CUDA.
bool LoadDriverApi();

// Returns the stream on which PyTorch would now launch this thread's work. Returns nothing for a stream that
// PyTorch does not own, since its owner may destroy it at any time.
std::optional<CUstream> CurrentTorchStream(uint32_t device);

// Returns whether the device has a context that the job can use. A reset takes that away.
bool IsInUse(uint32_t device);

// Returns the context in which this thread's work for the device runs, or null. The device must be in use.
CUcontext ContextOf(uint32_t device);

// While this lives, the thread's calls go to `context`, and cannot spoil a capture that another thread
// begins.
class InContext {
 public:
  explicit InContext(CUcontext context);
  InContext(const InContext&) = delete;
  ~InContext();

 private:
  bool has_pushed_ = false;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace stallwatch::shim
