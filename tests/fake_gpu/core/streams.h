// Streams and events as the public APIs see them: the order of work, capture, and waiting.
//
// This layer adds CUDA's rules to the scheduler's plain queues, such as the order with the legacy stream.
// These functions take the scheduler's lock themselves, so callers must not hold it.
#pragma once

#include "core/work.h"

namespace fake_gpu {

Stream* NewStream(unsigned flags, int priority);

// Returns the stream for any handle, including the null, legacy and per-thread ones.
Stream& ToStream(cudaStream_t handle);

// Queues the operation, or captures it. Like a real launch, it blocks while the stream's queue is full.
cudaError_t Submit(Stream& stream, Operation operation);

cudaError_t QueryStream(Stream& stream);
cudaError_t SynchronizeStream(Stream& stream);
cudaError_t SynchronizeDevice();
// Waits as SynchronizeDevice does, for a caller that has other rules about capture.
cudaError_t DrainDevice(int device);

cudaError_t RecordEvent(Event& event, Stream& stream);
cudaError_t WaitForEvent(Stream& stream, const Event& event);
cudaError_t QueryEvent(const Event& event);
cudaError_t SynchronizeEvent(const Event& event);
cudaError_t ElapsedTime(const Event& first, const Event& second, float* milliseconds);

}  // namespace fake_gpu
