// Measures the current GPU. Each probe repeats its work for about `seconds`, at least once, and gives the
// best round, since noise can only make a round slower.
#pragma once

#include <stdexcept>

#include "kernels/probe_kernels.h"

namespace stallwatch {

// Every failure ends the probes of that GPU in the same way, so it is thrown.
struct CudaError : std::runtime_error {
  explicit CudaError(cudaError_t code) : std::runtime_error(cudaGetErrorString(code)) {}
};

void Check(cudaError_t result);

// Returns the CPU's time for one launch among many.
double LaunchSeconds(double seconds);
// Returns the time from a launch to the end of the wait for it.
double RoundTripSeconds(double seconds);
double HostToDeviceBytesPerSecond(bool pinned, double seconds);

// This probe turns on direct access to `peer` if there is any. Without it, the driver copies through the
// CPU's memory.
double PeerBytesPerSecond(int peer, double seconds);
bool HasDirectAccess(int peer);

bool HasHardwareFor(Dtype dtype);
double OperationsPerSecond(Dtype dtype, double seconds);

}  // namespace stallwatch
