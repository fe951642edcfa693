#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/gpu/gpu_time.h"
#include "collector/detect/lines.h"

namespace stallwatch {

std::optional<Finding> DetectAllocatorThrash(const Inquiry& inquiry) {
  // A cache that only grows frees nothing.
  constexpr double kFewestFreesInStep = 0.2;
  const Stretch& window = inquiry.window();
  const double frees = window.PerStep(window.Count(pb::COUNTER_FREES));
  if (frees < kFewestFreesInStep) return std::nullopt;
  // What the host spends beside a busy GPU is no loss.
  const uint64_t lost_ns =
      std::min(window.Count(pb::WAIT_GPU_MEMORY), Excess(window.TrainingNs(), BusyNs(inquiry)));
  const std::optional<Cost> cost = Judge(inquiry, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(id::kAllocatorThrash, *cost);
  finding.message = "cudaMalloc and cudaFree take " + DescribeShareOfStep(window, lost_ns);
  finding.location = FirstPlace(TopLines(inquiry.stacks(), window, [](const Spot& spot) {
    return spot.source == Spot::kGpuCall && spot.call == pb::GpuCall::FREE;
  }));
  finding.notes.push_back(
      absl::StrFormat("a step makes %.1f allocations and %.1f frees, where a settled one makes none",
                      window.PerStep(window.Count(pb::COUNTER_ALLOCATIONS)), frees));
  Advise(
      finding, inquiry, *cost,
      inquiry.rank.status.allocator_retries() > 0
          ? "memory is nearly full: use a smaller batch, or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
          : "remove `torch.cuda.empty_cache()` from the loop");
  return finding;
}

}  // namespace stallwatch
