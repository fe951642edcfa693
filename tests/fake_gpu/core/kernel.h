// The registry of kernels, which are found by their host stub, by their handle, or by their name.
//
// No kernel is ever run. What a launch does is decided from the kernel's name, by the rules in the settings
// and a few special cases. As in CUDA, a handle differs from the host stub, so a watcher that confuses the
// two finds no name here either. The handle is the Kernel's address.
#pragma once

#include <driver_types.h>

#include <array>
#include <mutex>
#include <string>
#include <vector>

#include "core/settings.h"

namespace fake_gpu {

class Kernel {
 public:
  // The details are worked out at the first launch, since an import registers tens of thousands of kernels
  // that never run.
  struct Details {
    std::string symbol;  // a copy, since the library may be unloaded before CUPTI's records are read
    std::string name;    // demangled
    std::vector<const Rule*> rules;
    std::array<bool, kMaxDevices> has_image{};  // by ordinal
    size_t fill_width = 0;                      // of an element, if this is PyTorch's fill kernel
    bool counts = false;                        // one of CUB's, whose result sizes a tensor
    bool sleeps = false;                        // torch.cuda._sleep
    // These are set for the kernels of kernels/test_kernels.cu.
    bool spins = false;
    bool hangs = false;
    cudaError_t fault = cudaSuccess;
  };

  Kernel(const char* symbol, const void* fat_binary) : symbol_(symbol), fat_binary_(fat_binary) {}
  const Details& Describe() const;

 private:
  const char* symbol_;
  const void* fat_binary_;
  mutable std::once_flag described_;
  mutable Details* details_ = nullptr;
};

void RegisterKernel(const void* stub, const char* symbol, const void* fat_binary);

// Returns null for an address that is neither a stub nor a handle.
const Kernel* FindKernel(const void* stub_or_handle);

// Returns a kernel of a library or a module, which has no host stub and runs on every GPU.
const Kernel* NamedKernel(const std::string& symbol);

}  // namespace fake_gpu
