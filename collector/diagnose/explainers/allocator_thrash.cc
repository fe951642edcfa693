#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

std::optional<Finding> DetectAllocatorThrash(const RankView& view) {
  // A cache that only grows frees nothing.
  constexpr double kMinFreesInStep = 0.2;
  const StepAggregate& window = view.window();
  const double frees = window.PerStep(window.Count(pb::COUNTER_FREES));
  if (frees < kMinFreesInStep) return std::nullopt;
  // What the host spends beside a busy GPU is no loss.
  const uint64_t lost_ns =
      std::min(window.Count(pb::WAIT_GPU_MEMORY), SaturatingSub(window.TrainingNs(), BusyNs(view)));
  const std::optional<Cost> cost = Judge(view, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kAllocatorThrash, *cost);
  finding.message = "cudaMalloc and cudaFree take " + DescribeShareOfStep(window, lost_ns);
  finding.location = FirstPlace(TopLines(view.stacks(), window, [](const SampleKey& key) {
    return key.source == SampleKey::kGpuCall && key.call == pb::GpuCall::FREE;
  }));
  finding.notes.push_back(
      absl::StrFormat("a step makes %.1f allocations and %.1f frees, where a settled one makes none",
                      window.PerStep(window.Count(pb::COUNTER_ALLOCATIONS)), frees));
  Advise(
      finding, view, *cost,
      view.rank.status.allocator_retries() > 0
          ? "memory is nearly full: use a smaller batch, or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
          : "remove `torch.cuda.empty_cache()` from the loop");
  return finding;
}

}  // namespace stallwatch
