// Launches kernels, graphs and host functions, for all of the libraries.
//
// A launch is checked as CUDA checks it, is given a duration, and is queued on its stream. The duration comes
// from a rough model of an A100, which is good enough to make large work slower than small work, and predicts
// nothing.
#pragma once

#include "core/capture.h"
#include "core/work.h"

namespace fake_gpu {

struct Launch {
  const Kernel* kernel = nullptr;
  cudaStream_t stream = nullptr;
  Operation::Via via = Operation::Via::kRuntime;
  dim3 grid = {};
  dim3 block = {};
  size_t shared_bytes = 0;
  void** arguments = nullptr;
  bool extended = false;  // CUPTI then sees cuLaunchKernelEx
  Nanos work = 0;         // beyond what the grid's size implies
  size_t bytes = 0;       // for the log
  std::function<Completion()> join = nullptr;
};

// Real GPUs answer a kernel that has no code for them with error 209 or with 500, as in
// https://github.com/NVIDIA/stdexec/issues/888.
cudaError_t NoImageError();

cudaError_t LaunchKernel(const Launch& launch);

// Launches as cuBLAS and cuDNN do: straight into the driver, past any wrapper.
cudaError_t LaunchLibraryKernel(const std::string& name, cudaStream_t stream, Nanos work);

cudaError_t LaunchGraph(const Graph& graph, cudaStream_t stream);
cudaError_t LaunchHostFunction(cudaStream_t stream, const std::function<void()>& function);

enum class Arithmetic { kFloat64, kFloat32, kTensorFloat32, kFloat16, kBrainFloat16 };

// Returns how long the current device takes for this many operations. A format for which it has no hardware
// is slow.
Nanos ArithmeticTime(double operations, Arithmetic format);

}  // namespace fake_gpu
