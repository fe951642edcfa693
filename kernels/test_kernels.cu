// Kernels that misbehave on request, for tests to call through ctypes. Each function launches one kernel
// into `stream` (null for the default one), does not wait, and returns the launch's cudaError_t.
//
// The GPU stand-in knows these kernels by name.
#include <cuda_runtime.h>

#include <cstdint>

namespace stallwatch {

// Unlike clock64, the global timer does not slow down with the GPU's clock.
__device__ int64_t Nanoseconds() {
  int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ void Spin(int64_t nanoseconds) {
  const int64_t end = Nanoseconds() + nanoseconds;
  while (Nanoseconds() < end) {
  }
}

__global__ void SpinKernel(int64_t nanoseconds) { Spin(nanoseconds); }

// It outlasts any check. It gives up after two minutes, in case a driver cannot stop it when its process is
// killed.
__global__ void EndlessKernel() { Spin(120'000'000'000); }

__global__ void IllegalAddressKernel(volatile int* nowhere) { *nowhere = 1; }

__global__ void TrapKernel() { __trap(); }

extern "C" {

int LaunchSpin(int milliseconds, cudaStream_t stream) {
  SpinKernel<<<1, 1, 0, stream>>>(milliseconds * int64_t{1'000'000});
  return cudaGetLastError();
}

int LaunchEndless(cudaStream_t stream) {
  EndlessKernel<<<1, 1, 0, stream>>>();
  return cudaGetLastError();
}

// A later call fails with error 700.
int LaunchIllegalAddress(cudaStream_t stream) {
  IllegalAddressKernel<<<1, 1, 0, stream>>>(nullptr);
  return cudaGetLastError();
}

// A later call fails with error 719.
int LaunchTrap(cudaStream_t stream) {
  TrapKernel<<<1, 1, 0, stream>>>();
  return cudaGetLastError();
}

int Synchronize() { return cudaDeviceSynchronize(); }

}  // extern "C"
}  // namespace stallwatch
