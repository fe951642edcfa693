#include "kernels/probes.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <vector>

namespace stallwatch {
namespace {

// A copy of this size hides its fixed cost, and still fits on a GPU that is in use.
constexpr size_t kCopyBytes = 64 << 20;
// So few launches cannot fill a stream's queue, so the CPU never waits for the GPU.
constexpr int kLaunchesInRound = 200;
// This many blocks fill a multiprocessor, and are a multiple of the number that it holds at once.
constexpr int kBlocksPerMultiprocessor = 24;

using Memory = std::unique_ptr<void, cudaError_t (*)(void*)>;
using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

Memory DeviceMemory(size_t bytes) {
  void* address = nullptr;
  Check(cudaMalloc(&address, bytes));
  return {address, cudaFree};
}

Memory PinnedMemory(size_t bytes) {
  void* address = nullptr;
  Check(cudaMallocHost(&address, bytes));
  return {address, cudaFreeHost};
}

Event NewEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

int CurrentDevice() {
  int device = 0;
  Check(cudaGetDevice(&device));
  return device;
}

int Attribute(cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, CurrentDevice()));
  return value;
}

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double Shortest(double seconds, const std::function<double()>& round) {
  // The first round is not counted: it loads the kernel, and wakes the GPU and its link.
  round();
  const double deadline = Now() + seconds;
  double shortest = round();
  while (Now() < deadline) shortest = std::min(shortest, round());
  return shortest;
}

// Times `enqueue` with events on the GPU. The work is queued twice, and the first keeps the GPU busy while
// the second is queued, which leaves the CPU's time out.
double ShortestOnGpu(double seconds, const std::function<cudaError_t()>& enqueue) {
  const Event start = NewEvent();
  const Event end = NewEvent();
  return Shortest(seconds, [&] {
    Check(enqueue());
    Check(cudaEventRecord(start.get()));
    Check(enqueue());
    Check(cudaEventRecord(end.get()));
    Check(cudaEventSynchronize(end.get()));
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
    return milliseconds / 1e3;
  });
}

double UploadRate(const void* source, double seconds) {
  const Memory target = DeviceMemory(kCopyBytes);
  return kCopyBytes / ShortestOnGpu(seconds, [&] {
           return cudaMemcpyAsync(target.get(), source, kCopyBytes, cudaMemcpyHostToDevice);
         });
}

}  // namespace

void Check(cudaError_t result) {
  if (result == cudaSuccess) return;
  // The error is cleared, or the next launch, on another GPU, would report it again.
  cudaGetLastError();
  throw CudaError(result);
}

double LaunchSeconds(double seconds) {
  return Shortest(seconds, [] {
    const double start = Now();
    for (int i = 0; i < kLaunchesInRound; ++i) Check(LaunchEmpty());
    const double taken = Now() - start;
    Check(cudaDeviceSynchronize());
    return taken / kLaunchesInRound;
  });
}

double RoundTripSeconds(double seconds) {
  return Shortest(seconds, [] {
    const double start = Now();
    Check(LaunchEmpty());
    Check(cudaStreamSynchronize(nullptr));
    return Now() - start;
  });
}

double HostToDeviceBytesPerSecond(bool pinned, double seconds) {
  if (pinned) return UploadRate(PinnedMemory(kCopyBytes).get(), seconds);
  return UploadRate(std::vector<char>(kCopyBytes, 1).data(), seconds);
}

bool HasDirectAccess(int peer) {
  int direct = 0;
  Check(cudaDeviceCanAccessPeer(&direct, CurrentDevice(), peer));
  return direct != 0;
}

double PeerBytesPerSecond(int peer, double seconds) {
  const int device = CurrentDevice();
  if (HasDirectAccess(peer)) Check(cudaDeviceEnablePeerAccess(peer, 0));
  const Memory source = DeviceMemory(kCopyBytes);
  Check(cudaSetDevice(peer));
  const Memory target = DeviceMemory(kCopyBytes);
  Check(cudaSetDevice(device));
  return kCopyBytes / ShortestOnGpu(seconds, [&] {
           return cudaMemcpyPeerAsync(target.get(), peer, source.get(), device, kCopyBytes);
         });
}

bool HasHardwareFor(Dtype dtype) {
  const int major = Attribute(cudaDevAttrComputeCapabilityMajor);
  if (dtype == Dtype::kTensorFloat32 || dtype == Dtype::kBrainFloat16) return major >= 8;
  return dtype != Dtype::kFloat16 || major >= 7;
}

double OperationsPerSecond(Dtype dtype, double seconds) {
  const int blocks = Attribute(cudaDevAttrMultiProcessorCount) * kBlocksPerMultiprocessor;
  const Memory results = DeviceMemory(sizeof(double) * blocks * kProbeBlockThreads);
  const auto launch = [&] { return LaunchArithmetic(dtype, blocks, static_cast<double*>(results.get())); };
  return blocks * OperationsPerBlock(dtype) / ShortestOnGpu(seconds, launch);
}

}  // namespace stallwatch
