#pragma once

#include <string>
#include <string_view>

namespace stallwatch {

// A demangled name without its types. PyTorch runs most operators through a few templates, so the operator's
// own name is kept: "vectorized_elementwise_kernel<MulFunctor>".
std::string ShortKernelName(std::string_view name);

// A matrix product, a convolution or attention, by the names that NVIDIA's libraries and PyTorch give them.
bool IsMatrixKernel(std::string_view name);

}  // namespace stallwatch
