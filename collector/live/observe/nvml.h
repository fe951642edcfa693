// Asks NVIDIA's driver about this host's GPUs, through NVML: their clocks, power, processes and Xid errors.
//
// NVML needs no CUDA context, so it takes no GPU memory and works while a job hangs. The library is loaded at
// run time, since a machine may have no driver, or one that lacks the newer functions.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace stallwatch {

struct GpuDriver {
  std::string version;   // "580.65.06"
  int cuda_version = 0;  // the newest CUDA that it supports: 13000 for 13.0, or 0 if unknown
};

struct GpuDevice {
  int index = 0;     // NVML's, which ignores CUDA_VISIBLE_DEVICES: match a job's device by `uuid`
  std::string uuid;  // "GPU-8f6a…"
  std::string name;
  int capability = 0;  // 86 for 8.6, or 0 if unknown
  uint64_t memory_bytes = 0;
};

struct GpuProcess {
  int pid = 0;  // in the host's namespace, so in a container it may match nothing in /proc
  std::optional<uint64_t> memory_bytes;
  std::optional<double> utilization;  // its share of the last second or two, 0 to 1
};

// A field is empty where this GPU does not offer it, such as utilisation under MIG.
struct GpuState {
  std::optional<unsigned> sm_clock_mhz;
  std::optional<unsigned> max_sm_clock_mhz;
  std::optional<uint64_t> throttle_reasons;  // NVML's bits; see DescribeThrottling
  std::optional<unsigned> temperature_c;
  std::optional<double> power_w;
  std::optional<double> power_limit_w;
  std::optional<double> default_power_limit_w;
  std::optional<double> utilization;  // the share of recent time with any kernel running, 0 to 1
  std::optional<uint64_t> free_bytes;
  std::optional<std::vector<GpuProcess>> processes;
};

struct XidEvent {
  int index = -1;  // the device's index, or -1 if the driver names none
  uint64_t xid = 0;
};

// Only one thread at a time may use an Nvml. Calls take milliseconds, and can take seconds on a failing GPU.
class Nvml {
 public:
  // The error says what is missing: the library, the driver, or permission.
  static absl::StatusOr<std::unique_ptr<Nvml>> Open(const std::string& library = "libnvidia-ml.so.1");
  ~Nvml();

  const GpuDriver& driver() const { return driver_; }
  // Returns the GPUs that this process may use.
  const std::vector<GpuDevice>& devices() const { return devices_; }

  // Reads the state of the GpuDevice with this `index`. Fails if the GPU is lost.
  absl::StatusOr<GpuState> ReadState(int index) const;

  // Returns the Xid errors since the last call, or since Open, without waiting for one.
  std::vector<XidEvent> PollXids();

 private:
  struct Library;

  explicit Nvml(std::unique_ptr<Library> library);
  absl::Status FindDevices();
  void WatchXids();

  std::unique_ptr<Library> library_;
  GpuDriver driver_;
  std::vector<GpuDevice> devices_;
};

}  // namespace stallwatch
