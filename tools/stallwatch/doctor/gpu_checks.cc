// Checks that this Python has PyTorch, and that PyTorch can use the driver and the GPUs.
#include <absl/strings/str_format.h>

#include <cstdlib>

#include "collector/base/text.h"
#include "collector/knowledge/architecture.h"
#include "tools/stallwatch/doctor/checks.h"

namespace stallwatch::doctor {

using enum Verdict;

Checks CheckPython(const Options&, const Environment& environment) {
  if (environment.python_version.empty()) {
    const std::string& failure = environment.failure.empty() ? "is not Python 3" : environment.failure;
    return {{kError, "python", absl::StrFormat("`%s` %s", environment.python, failure),
             "name the job's interpreter with --python"}};
  }
  Checks checks = {
      {kOk, "python", absl::StrFormat("%s at %s", environment.python_version, environment.executable)}};
  const std::string& version = environment.torch_version;
  if (version.empty()) {
    const std::string& error = environment.import_error;
    checks.push_back({kError, "torch",
                      "`import torch` " + (error.empty() ? environment.failure : "failed: " + error),
                      "activate the job's environment, or name its interpreter with --python"});
  } else if (!environment.cuda_version.empty()) {
    checks.push_back(
        {kOk, "torch", absl::StrFormat("%s, built for CUDA %s", version, environment.cuda_version)});
  } else if (environment.has_hardware && !environment.gpus_hidden) {
    checks.push_back({kError, "torch",
                      version + " was built without CUDA, though this machine has an NVIDIA GPU",
                      "install a CUDA build of PyTorch"});
  } else {
    checks.push_back({kOk, "torch", version + ", built without CUDA"});
  }
  return checks;
}

Checks CheckDriver(const Options&, const Environment& environment) {
  if (!environment.has_hardware) return {{kSkipped, "driver", "this machine shows no NVIDIA GPU"}};
  if (!environment.nvml_error.empty() && environment.HasWorkingGpu()) {
    return {{kWarning, "driver",
             environment.nvml_error + "; clocks, Xid errors and other tenants will be unknown",
             "in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES"}};
  }
  if (!environment.nvml_error.empty()) {
    return {
        {kError, "driver", environment.nvml_error,
         "install NVIDIA's driver, or reboot if it was just updated; start a container with `--gpus all`"}};
  }
  const int major = environment.driver.cuda_version / 1000;
  const std::string facts = absl::StrFormat("%s, for CUDA up to %d.%d", environment.driver.version, major,
                                            environment.driver.cuda_version % 1000 / 10);
  // Within a major version any driver will do, and a compatibility package can bridge more.
  const auto needed = static_cast<int>(std::strtol(environment.cuda_version.c_str(), nullptr, 10));
  if (major == 0 || needed <= major || environment.HasWorkingGpu()) return {{kOk, "driver", facts}};
  return {{kError, "driver",
           absl::StrFormat("%s, is too old for a PyTorch built for CUDA %s", facts, environment.cuda_version),
           absl::StrFormat("install a PyTorch built for CUDA %d, or a newer driver", major)}};
}

Checks CheckGpus(const Options&, const Environment& environment) {
  if (environment.gpus_hidden) return {{kSkipped, "gpu", "CUDA_VISIBLE_DEVICES hides every GPU"}};
  if (!environment.has_hardware) return {{kSkipped, "gpu", "there is none, so training will run on the CPU"}};
  if (environment.cuda_version.empty())
    return {{kSkipped, "gpu", "it takes a CUDA build of PyTorch to try one"}};
  if (environment.gpus.empty()) {
    const std::string& error = environment.cuda_error;
    return {{kError, "gpu",
             "CUDA does not start: " + (error.empty() ? "Python " + environment.failure : error),
             "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"}};
  }
  Checks checks;
  for (const TorchGpu& gpu : environment.gpus) {
    const std::string facts =
        absl::StrFormat("cuda:%d is %s, capability %s, with %s", checks.size(), gpu.name,
                        FormatCapability(gpu.capability), FormatBytes(gpu.memory_bytes));
    if (gpu.error == "") {
      checks.push_back({kOk, "gpu", facts});
      continue;
    }
    const std::string error = gpu.error.value_or("Python " + environment.failure);
    const bool lacks_code = error.find("no kernel image") != std::string::npos;
    checks.push_back({kError, "gpu", absl::StrFormat("%s, but cannot compute: %s", facts, error),
                      lacks_code
                          ? absl::StrFormat("install a build of PyTorch that has sm_%d", gpu.capability)
                          : "see `nvidia-smi` for other users of it, and `dmesg` for Xid errors"});
  }
  return checks;
}

}  // namespace stallwatch::doctor
