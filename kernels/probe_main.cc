// `stallwatch-probe SECONDS` measures every visible GPU for `stallwatch doctor`.
//
// The probes are a program of their own so that the doctor can end it when a GPU hangs. Each result is a line
// of JSON that is written at once, so that the results before a hang survive.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "kernels/probes.h"

namespace stallwatch {
namespace {

constexpr int kProbesPerDevice = 10;
// Half of the time goes to measuring. The other half is for starting CUDA, allocating and warming up.
constexpr double kMeasuringShare = 0.5;
// Further rounds would hardly improve the best one.
constexpr double kLongestProbeSeconds = 0.2;

void Report(int device, const char* probe, double value, const std::string& more = "") {
  std::printf("{\"device\": %d, \"probe\": \"%s\", \"value\": %.6g%s}\n", device, probe, value, more.c_str());
}

void ProbeDevice(int device, int count, double seconds) {
  Check(cudaSetDevice(device));
  Report(device, "launch_s", LaunchSeconds(seconds));
  Report(device, "round_trip_s", RoundTripSeconds(seconds));
  Report(device, "pinned_bytes_per_s", HostToDeviceBytesPerSecond(true, seconds));
  Report(device, "pageable_bytes_per_s", HostToDeviceBytesPerSecond(false, seconds));
  constexpr std::pair<Dtype, const char*> kDtypes[] = {{Dtype::kFloat64, "fp64_flops"},
                                                       {Dtype::kFloat32, "fp32_flops"},
                                                       {Dtype::kTensorFloat32, "tf32_flops"},
                                                       {Dtype::kFloat16, "fp16_flops"},
                                                       {Dtype::kBrainFloat16, "bf16_flops"}};
  for (const auto& [dtype, name] : kDtypes) {
    if (HasHardwareFor(dtype)) Report(device, name, OperationsPerSecond(dtype, seconds));
  }
  if (count == 1) return;
  // Each GPU sends only to the next, as in NCCL's ring, since all pairs would take too long on eight GPUs.
  const int peer = (device + 1) % count;
  const std::string direct = HasDirectAccess(peer) ? "true" : "false";
  Report(device, "peer_bytes_per_s", PeerBytesPerSecond(peer, seconds),
         ", \"peer\": " + std::to_string(peer) + ", \"direct\": " + direct);
}

int ProbeAll(double seconds) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    std::fprintf(stderr, "the probe's CUDA %d.%d does not start: %s\n", CUDART_VERSION / 1000,
                 CUDART_VERSION % 1000 / 10, cudaGetErrorString(error));
    return 1;
  }
  const double each = std::min(kLongestProbeSeconds, seconds * kMeasuringShare / (count * kProbesPerDevice));
  for (int device = 0; device < count; ++device) {
    try {
      ProbeDevice(device, count, each);
    } catch (const CudaError& error) {
      std::printf("{\"device\": %d, \"error\": \"%s\"}\n", device, error.what());
    }
  }
  return 0;
}

}  // namespace
}  // namespace stallwatch

int main(int argc, char** argv) {
  const double seconds = argc == 2 ? std::strtod(argv[1], nullptr) : 0;
  if (!(seconds > 0)) {
    std::fputs("usage: stallwatch-probe SECONDS\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  return stallwatch::ProbeAll(seconds);
}
