#include "collector/diagnose/support/work_cost.h"

#include <algorithm>

#include "collector/timeline/gpu_time.h"

namespace stallwatch {

std::optional<StepWork> TimedWork(const RankView& view) {
  if (view.window().steps == 0) return std::nullopt;
  std::optional<StepWork> work = MeanStepWork(view.rank, view.window());
  return work && work->has_times ? std::move(work) : std::nullopt;
}

uint64_t InWindowNs(const RankView& view, const StepWork& work, double ns) {
  return ClampToU64(Share(Seconds(ns), work.step_s) * view.window().TrainingNs());
}

std::optional<Cost> JudgeSavedWork(const RankView& view, const StepWork& work, double saved_ns) {
  const StepAggregate& window = view.window();
  if (view.rank.UsesGpu()) {
    const uint64_t host_ns = SaturatingSub(window.TrainingNs(), WaitedForGpuNs(window));
    saved_ns = std::min(saved_ns, window.PerStep(SaturatingSub(window.PacedNs(), host_ns)));
  }
  return Judge(view, window, {InWindowNs(view, work, saved_ns)});
}

}  // namespace stallwatch
