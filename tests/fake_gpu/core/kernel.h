// Kernels by host stub, by handle and by name. A handle is a Kernel's address, never the stub's.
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
  // What the first launch works out. An import registers tens of thousands that never run.
  struct Details {
    std::string symbol;  // a copy, since the library may be unloaded before CUPTI's records are read
    std::string name;    // demangled
    std::vector<const Rule*> rules;
    std::array<bool, kMaxDevices> has_image{};  // by ordinal
    size_t fill_width = 0;                      // of an element, if this is PyTorch's fill kernel
    bool counts = false;                        // one of CUB's, whose result sizes a tensor
    bool sleeps = false;                        // torch.cuda._sleep
    // The kernels of kernels/test_kernels.cu.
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

// A kernel of a library or a module, which has no host stub and runs on every GPU.
const Kernel* NamedKernel(const std::string& symbol);

}  // namespace fake_gpu
