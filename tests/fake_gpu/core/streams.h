// Streams and events as the public APIs see them: order, capture and waiting. Callers hold no lock.
#pragma once

#include "core/work.h"

namespace fake_gpu {

Stream* NewStream(unsigned flags, int priority);

// Also takes the null, legacy and per-thread handles.
Stream& ToStream(cudaStream_t handle);

// Queues the operation, or captures it. Like a real launch, it blocks while the stream's queue is full.
cudaError_t Submit(Stream& stream, Operation operation);

cudaError_t QueryStream(Stream& stream);
cudaError_t SynchronizeStream(Stream& stream);
cudaError_t SynchronizeDevice();
// The same wait, for a call that answers to other capture rules.
cudaError_t DrainDevice(int device);

cudaError_t RecordEvent(Event& event, Stream& stream);
cudaError_t WaitForEvent(Stream& stream, const Event& event);
cudaError_t QueryEvent(const Event& event);
cudaError_t SynchronizeEvent(const Event& event);
cudaError_t ElapsedTime(const Event& first, const Event& second, float* milliseconds);

}  // namespace fake_gpu
