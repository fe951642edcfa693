// Keeps what is known of a rank's work on GPUs beyond the counts in its steps: kernel times, launches, NVML's
// readings and CUDA's errors.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "collector/timeline/step_aggregate.h"

namespace stallwatch {

// The key is the kernel and the phase that launched it.
using KernelWeights = absl::btree_map<std::pair<uint32_t, pb::Phase>, Weight>;

void AddKernel(KernelWeights& weights, const pb::KernelTotal& total);

// GpuTotals sums steps for which kernel times were taken.
struct GpuTotals {
  void Add(const pb::GpuStep& step);
  double IdleShare() const { return Share(SaturatingSub(span_ns, busy_ns), span_ns); }

  uint64_t steps = 0;
  uint64_t kernels = 0;
  uint64_t span_ns = 0;
  uint64_t busy_ns = 0;
  uint64_t comm_ns = 0;
  uint64_t exposed_comm_ns = 0;
  uint64_t idle_after_sync_ns = 0;
  PhaseTimes phase_ns{};
  PhaseTimes idle_ns{};
  KernelWeights top_kernels;
};

inline constexpr int kNoKernelImage = 209;
inline constexpr int kPtxTooNew = 222;

// Returns whether a launch failed because its library has no code that the GPU can run.
inline bool LacksCode(const pb::CudaError& error) {
  return !error.is_nccl() && (error.code() == kNoKernelImage || error.code() == kPtxTooNew);
}

struct TimedCudaError {
  pb::CudaError error;
  uint64_t step;
};

struct GpuHistory {
  void AddStep(const pb::GpuStep& step, bool is_steady);
  void AddState(const pb::GpuState& state);
  void AddError(const pb::CudaError& error, uint64_t step);
  // Sums the latest steady steps in a row that have kernel times.
  GpuTotals Window() const;

  std::optional<uint32_t> device;  // CUDA's index
  absl::btree_map<uint32_t, pb::GpuDevice> devices;
  GpuTotals whole;
  std::deque<pb::GpuStep> recent;
  KernelWeights launches;
  std::deque<pb::GpuState> states;
  std::vector<uint32_t> xids;
  std::vector<TimedCudaError> errors;
};

}  // namespace stallwatch
