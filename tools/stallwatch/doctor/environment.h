// Gathers what the job's Python and NVIDIA's driver say about themselves, for the checks to judge. Either may
// hang on a broken machine, so each is asked under a time limit.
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
  // The error of a first operation on the GPU is "" if that succeeded, and unset if it never returned.
  std::optional<std::string> error;
};

struct Environment {
  // Returns the compute capabilities of the GPUs that PyTorch sees or, if it sees none, of those that the
  // driver lists.
  std::set<int> Capabilities() const;
  bool HasWorkingGpu() const { return !gpus.empty() && gpus.front().error == ""; }

  // Python was started by this command.
  std::string python;
  // If Python crashed or hung, this says how, and the fields below may be incomplete.
  std::string failure;
  std::string python_version;
  std::string executable;
  // These are the absolute entries of sys.path.
  std::vector<std::string> folders;
  std::string import_error;
  std::string torch_version;
  // PyTorch was built for this version, such as "13.0". It is empty in a build without CUDA.
  std::string cuda_version;
  std::string cuda_error;
  std::vector<TorchGpu> gpus;

  std::string nvml_error;
  GpuDriver driver;
  std::vector<GpuDevice> driver_gpus;
  bool has_hardware = false;
  // CUDA_VISIBLE_DEVICES hides every GPU on purpose.
  bool gpus_hidden = false;
};

Environment DescribeEnvironment(const Options& options);

}  // namespace stallwatch::doctor
