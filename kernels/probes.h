// Measurements of the current GPU. Each repeats its work for about `seconds`, at least once, and gives the
// best round, since noise only ever slows one.
#pragma once

#include <stdexcept>

#include "kernels/probe_kernels.h"

namespace stallwatch {

// Every failure ends the probes of that GPU in the same way, so it is thrown.
struct CudaError : std::runtime_error {
  explicit CudaError(cudaError_t code) : std::runtime_error(cudaGetErrorString(code)) {}
};

void Check(cudaError_t result);

double LaunchSeconds(double seconds);     // of the host's time, for one of many launches
double RoundTripSeconds(double seconds);  // from a launch to the end of the wait for it
double HostToDeviceBytesPerSecond(bool pinned, double seconds);

// Turns on direct access if there is any. Without it the driver copies through the host.
double PeerBytesPerSecond(int peer, double seconds);
bool HasDirectAccess(int peer);

bool HasHardwareFor(Dtype dtype);
double OperationsPerSecond(Dtype dtype, double seconds);

}  // namespace stallwatch
