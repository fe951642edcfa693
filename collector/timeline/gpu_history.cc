#include "collector/timeline/gpu_history.h"

#include <algorithm>

namespace stallwatch {
namespace {

// These limits keep memory flat however long the job runs.
constexpr size_t kMaxRecentGpuSteps = 16;
constexpr size_t kMaxRecentStates = 10;
constexpr size_t kMaxXids = 8;
constexpr size_t kMaxErrors = 512;

}  // namespace

void AddKernel(KernelWeights& weights, const pb::KernelTotal& total) {
  weights[{total.kernel(), KnownPhase(total.phase())}].Add(
      {.ns = total.duration_ns(), .count = total.count()});
}

void GpuTotals::Add(const pb::GpuStep& step) {
  ++steps;
  kernels += step.kernels();
  span_ns += step.span_ns();
  busy_ns += step.busy_ns();
  comm_ns += step.comm_ns();
  exposed_comm_ns += step.exposed_comm_ns();
  idle_after_sync_ns += step.idle_after_sync_ns();
  AddTimes(phase_ns, ToPhaseTimes(step.phase_ns()));
  AddTimes(idle_ns, ToPhaseTimes(step.idle_ns()));
  for (const pb::KernelTotal& total : step.top_kernels()) AddKernel(top_kernels, total);
}

void GpuHistory::AddStep(const pb::GpuStep& step, bool is_steady) {
  whole.Add(step);
  if (!is_steady) return;
  // Kernel times come a few steps at a time, and the job may have changed in between.
  if (!recent.empty() && step.step() != recent.back().step() + 1) recent.clear();
  recent.push_back(step);
  if (recent.size() > kMaxRecentGpuSteps) recent.pop_front();
}

void GpuHistory::AddState(const pb::GpuState& state) {
  for (const uint32_t xid : state.xids()) {
    if (xids.size() < kMaxXids && std::ranges::count(xids, xid) == 0) xids.push_back(xid);
  }
  states.push_back(state);
  if (states.size() > kMaxRecentStates) states.pop_front();
}

void GpuHistory::AddError(const pb::CudaError& error, uint64_t step) {
  // A job that is short of memory fails to allocate again and again, and only the last time can be fatal.
  if (error.bytes() != 0 && !errors.empty() && errors.back().error.bytes() != 0) errors.pop_back();
  // The first errors show how CUDA started and the latest why the job ended, so one between them gives way.
  if (errors.size() == kMaxErrors) errors.erase(errors.begin() + kMaxErrors / 2);
  errors.push_back({error, step});
}

GpuTotals GpuHistory::Window() const {
  GpuTotals totals;
  for (const pb::GpuStep& step : recent) totals.Add(step);
  return totals;
}

}  // namespace stallwatch
