// What the Python and the driver say of themselves. The checks judge it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collector/live/observe/nvml.h"
#include "tools/stallwatch/doctor/doctor.h"

namespace stallwatch::doctor {

struct TorchGpu {
  std::string name;
  int capability = 0;
  double memory_bytes = 0;
  std::optional<std::string> error;  // of a first operation; nothing if that never returned
};

struct Environment {
  // Of PyTorch's GPUs, or else of the driver's.
  std::set<int> Capabilities() const;
  bool HasWorkingGpu() const { return !gpus.empty() && gpus.front().error == ""; }

  std::string python;   // the command
  std::string failure;  // why the description below is cut short
  std::string python_version;
  std::string executable;
  std::vector<std::string> folders;  // of sys.path
  std::string import_error;
  std::string torch_version;
  std::string cuda_version;  // of the build: "13.0", or empty without CUDA
  std::string cuda_error;
  std::vector<TorchGpu> gpus;

  std::string nvml_error;
  GpuDriver driver;
  std::vector<GpuDevice> driver_gpus;
  bool has_hardware = false;
  bool gpus_hidden = false;  // on purpose, by CUDA_VISIBLE_DEVICES
};

Environment DescribeEnvironment(const Options& options);

}  // namespace stallwatch::doctor
