// libcuda: events, and what a caller asks about captures before it uses one.
#include <cuda.h>

#include <atomic>
#include <utility>

#include "core/capture.h"
#include "core/scheduler.h"
#include "core/settings.h"
#include "core/streams.h"
#include "core/truth_log.h"
#include "driver/call.h"

namespace fake_gpu {
namespace {

Event& EventOf(CUevent handle) { return *reinterpret_cast<Event*>(handle); }

// Unlike the runtime, the driver makes no context for a thread that has none.
cudaError_t Create(CUevent* handle, unsigned flags) {
  static std::atomic<bool> has_made_one{false};
  if (!has_made_one.exchange(true)) SpinFor(GetSettings().first_event_cost);
  *handle = reinterpret_cast<CUevent>(new Event{.flags = flags, .device = CurrentDevice()});
  return cudaSuccess;
}

// An event and its stream must be of one context, as the description of cuEventRecord in cuda.h says.
cudaError_t Record(Event& event, Stream& stream) {
  if (event.device != stream.device) return cudaErrorInvalidResourceHandle;
  static std::atomic<uint64_t> devices_with_records{0};
  const uint64_t device_bit = uint64_t{1} << stream.device;
  if ((devices_with_records.fetch_or(device_bit) & device_bit) == 0) SpinFor(GetSettings().first_event_cost);
  const Nanos start = Now();
  const cudaError_t result = RecordEvent(event, stream);
  LogCall("event", stream.capture ? "captured" : "recorded", stream.device, start);
  return result;
}

}  // namespace

extern "C" {

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return CurrentContext() ? CALL(cuEventCreate, Create(event, flags)) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuEventDestroy(CUevent event) {
  delete &EventOf(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return CALL(cuEventRecord, Record(EventOf(event), ToStream(stream)));
}

CUresult cuEventQuery(CUevent event) { return CALL(cuEventQuery, QueryEvent(EventOf(event))); }

// The header of CUDA 13 renames this function, and the driver keeps the old name too.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  return CALL(cuEventElapsedTime, ElapsedTime(EventOf(first), EventOf(second), milliseconds));
}

CUresult cuStreamQuery(CUstream stream) { return CALL(cuStreamQuery, QueryStream(ToStream(stream))); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const auto lock = Scheduler::Get().Lock();
  return Answer(status,
                ToStream(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  const auto wanted = static_cast<cudaStreamCaptureMode>(*mode);
  return Answer(mode, static_cast<CUstreamCaptureMode>(std::exchange(ThreadCaptureMode(), wanted)));
}

}  // extern "C"

}  // namespace fake_gpu
