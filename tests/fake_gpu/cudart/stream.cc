// libcudart: streams and events.
#include "core/streams.h"
#include "cudart/call.h"

namespace fake_gpu {
namespace {

Event& ToEvent(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

cudaError_t CreateStream(cudaStream_t* handle, unsigned flags, int priority) {
  return Answer(handle, reinterpret_cast<cudaStream_t>(NewStream(flags, priority)));
}

cudaError_t CreateEvent(cudaEvent_t* handle, unsigned flags) {
  auto* event = new Event;
  event->flags = flags;
  *handle = reinterpret_cast<cudaEvent_t>(event);
  return cudaSuccess;
}

cudaError_t DestroyEvent(cudaEvent_t handle) {
  delete &ToEvent(handle);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return CALL(cudaStreamCreate, 3020, CreateStream(stream, 0, 0));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return CALL(cudaStreamCreateWithFlags, 5000, CreateStream(stream, flags, 0));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return CALL(cudaStreamCreateWithPriority, 5050, CreateStream(stream, flags, priority));
}

// The stream is kept, since its work goes on.
cudaError_t cudaStreamDestroy(cudaStream_t) { return CALL(cudaStreamDestroy, 5050, cudaSuccess); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return CALL(cudaStreamGetPriority, 5050, Answer(priority, ToStream(stream).priority));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return CALL(cudaStreamQuery, 3020, QueryStream(ToStream(stream)));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return CALL(cudaStreamSynchronize, 3020, SynchronizeStream(ToStream(stream)));
}

cudaError_t cudaStreamSynchronize_ptsz(cudaStream_t stream) {
  return CALL(cudaStreamSynchronize_ptsz, 7000, SynchronizeStream(ToStream(PerThread(stream))));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return CALL(cudaStreamWaitEvent, 3020, WaitForEvent(ToStream(stream), ToEvent(event)));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return CALL(cudaEventCreate, 3020, CreateEvent(event, 0)); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return CALL(cudaEventCreateWithFlags, 3020, CreateEvent(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return CALL(cudaEventDestroy, 3020, DestroyEvent(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return CALL(cudaEventRecord, 3020, RecordEvent(ToEvent(event), ToStream(stream)));
}

cudaError_t cudaEventRecord_ptsz(cudaEvent_t event, cudaStream_t stream) {
  return CALL(cudaEventRecord_ptsz, 7000, RecordEvent(ToEvent(event), ToStream(PerThread(stream))));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return CALL(cudaEventRecordWithFlags, 11010, RecordEvent(ToEvent(event), ToStream(stream)));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return CALL(cudaEventQuery, 3020, QueryEvent(ToEvent(event)));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return CALL(cudaEventSynchronize, 3020, SynchronizeEvent(ToEvent(event)));
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  return CALL(cudaEventElapsedTime, 3020, ElapsedTime(ToEvent(first), ToEvent(second), milliseconds));
}

}  // extern "C"
}  // namespace fake_gpu
