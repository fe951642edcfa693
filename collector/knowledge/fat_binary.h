// The GPU code in an ELF library or program: its `.nv_fatbin` section.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "collector/knowledge/architecture.h"

namespace stallwatch {

struct FatBinary {
  // The kernels of one source file. Each can be built with flags of its own, so each is judged alone.
  struct Container {
    std::set<Architecture> cubins;
    std::set<Architecture> ptx;
  };

  std::vector<Container> containers;  // none in a file without GPU code
};

// Reads headers only, so a library of gigabytes takes milliseconds. Any bytes give a value or an error.
absl::StatusOr<FatBinary> ReadFatBinary(const std::string& path);
absl::StatusOr<FatBinary> ParseFatBinary(std::string_view elf_file);

// Counts of containers.
struct Coverage {
  size_t native = 0;
  size_t from_ptx = 0;  // the driver must compile these at first use
  size_t missing = 0;   // a launch from these fails with "no kernel image"

  size_t total() const { return native + from_ptx + missing; }
};

Coverage CoverageOn(const FatBinary& binary, int capability);

// Whether every container has code for the GPU. Healthy libraries can fail this: PyTorch has a few
// containers for one generation alone, and calls them only there. CoverageOn says how much is missing.
bool CanRunOn(const FatBinary& binary, int capability);

// "sm_70, sm_80, no PTX", or "sm_90a, PTX for compute_90".
std::string DescribeCode(const FatBinary& binary);

// The TORCH_CUDA_ARCH_LIST for these GPUs, with PTX for later ones: "8.0;9.0+PTX".
std::string TorchArchList(const std::set<int>& capabilities);

}  // namespace stallwatch
