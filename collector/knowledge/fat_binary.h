// Reads which GPU architectures an ELF library or program has code for, without loading it.
//
// nvcc puts that code in the `.nv_fatbin` section, as one container for each source file. A container holds
// machine code (cubins) and PTX, which the driver can compile for later GPUs. NVIDIA does not document the
// format, and the file may be damaged, so every size in it is checked.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "collector/knowledge/architecture.h"

namespace stallwatch {

struct FatBinary {
  // A container holds the kernels of one source file. Each file can be built with flags of its own, so each
  // container is judged alone.
  struct Container {
    std::set<Architecture> cubins;
    std::set<Architecture> ptx;
  };

  // A file without GPU code has no containers.
  std::vector<Container> containers;
};

// Reads headers only, so a library of gigabytes takes milliseconds. Any bytes give a value or an error.
absl::StatusOr<FatBinary> ReadFatBinary(const std::string& path);

// Counts a file's containers by how they run on one GPU. A healthy library can have some that are missing:
// PyTorch has a few for one generation alone, and calls them only there.
struct Coverage {
  size_t native = 0;
  // The driver must compile these at their first use.
  size_t from_ptx = 0;
  // A launch from one of these fails with "no kernel image".
  size_t missing = 0;

  size_t total() const { return native + from_ptx + missing; }
  bool LacksMuch() const { return 4 * missing > total(); }
};

Coverage CoverageOn(const FatBinary& binary, int capability);

// Returns a text such as "sm_70, sm_80, no PTX" or "sm_90a, PTX for compute_90".
std::string DescribeCode(const FatBinary& binary);

// Returns the TORCH_CUDA_ARCH_LIST for these GPUs, with PTX for later ones, such as "8.0;9.0+PTX".
std::string TorchArchList(const std::set<int>& capabilities);

}  // namespace stallwatch
