// allocator-thrash: steady steps spend their time in cudaMalloc and cudaFree.
//
// PyTorch caches GPU memory, so a settled job calls neither. The signals are the count of frees and the time
// in both calls. A cache that only grows, as when shapes vary, frees nothing and must not be flagged. Nor
// must a job that frees in every step while its GPU stays busy.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A free in every fifth step is part of the loop. Rarer ones, as at the end of an epoch, are not.
constexpr double kMinFreesInStep = 0.2;

std::optional<Finding> DetectAllocatorThrash(const RankView& view) {
  const StepAggregate& window = view.window();
  const double frees = window.PerStep(window.Count(pb::COUNTER_FREES));
  if (frees < kMinFreesInStep) return std::nullopt;
  // Time that the host spends in these calls while the GPU is busy is not lost.
  const uint64_t lost_ns =
      std::min(window.Count(pb::WAIT_GPU_MEMORY), SaturatingSub(window.TrainingNs(), BusyNs(view)));
  const std::optional<Cost> cost = Judge(view, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kAllocatorThrash, *cost);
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

}  // namespace

constexpr FindingType catalog::kAllocatorThrash = {
    .id = "allocator-thrash",
    .meaning = "Steady steps allocate and free GPU memory.",
    .rule = "A lasting slowness in `cudaMalloc` and `cudaFree`, which a settled job does not call.",
    .fixes =
        "Remove `torch.cuda.empty_cache()`. If memory is nearly full, use a smaller batch or expandable "
        "segments.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectAllocatorThrash, .order = 240}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
