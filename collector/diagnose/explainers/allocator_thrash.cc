// allocator-thrash: steady steps spend their time in getting GPU memory from the driver and giving it back.
//
// PyTorch caches GPU memory, so a settled job does neither. The signals are the count of frees and the time
// in cudaMalloc and cudaFree. Expandable segments use neither call, so there the count is the allocator's
// own, and the time is that in which the GPU idles at the lines that empty the cache. A cache that only
// grows, as when shapes vary, frees nothing and must not be flagged. Nor must a job that frees in every step
// while its GPU stays busy.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A free in every fifth step is part of the loop. Rarer ones, as at the end of an epoch, are not.
constexpr double kMinFreesInStep = 0.2;

// Returns what the allocator's totals have gained in a mean step of the window.
double GainInStep(const RankView& view, uint64_t AllocatorPoint::* total) {
  const auto& points = view.rank.gpu.allocator;
  const auto first =
      std::ranges::lower_bound(points, view.window().first_step + 1, {}, &AllocatorPoint::step);
  if (first == points.end()) return 0;
  return Share(SaturatingSub(points.back().*total, (*first).*total),
               SaturatingSub(view.rank.current_step(), first->step));
}

bool EmptiesCache(const Stacks& stacks, uint64_t stack) {
  const std::span<const uint32_t> frames = stacks.FrameIndexes(stack);
  return !frames.empty() && stacks.FrameAt(frames.front()).function() == "empty_cache";
}

std::string_view ThrashFix(const RankView& view, bool empties_cache, bool unmaps) {
  if (empties_cache) return "remove `torch.cuda.empty_cache()` from the loop";
  if (GainInStep(view, &AllocatorPoint::retries) > 0) {
    return unmaps ? "memory is nearly full: use a smaller batch"
                  : "memory is nearly full: use a smaller batch, or "
                    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  }
  if (view.rank.status.cudnn_benchmark())
    return "`torch.backends.cudnn.benchmark` tunes each new shape, and then empties the cache: turn it off, "
           "or pad the inputs to a few shapes";
  return "see what frees GPU memory at that line in every step, and keep that memory";
}

std::optional<Finding> DetectAllocatorThrash(const RankView& view) {
  const StepAggregate& window = view.window();
  const Stacks& stacks = view.stacks();
  const double own_frees = window.PerStep(window.Count(pb::COUNTER_FREES));
  const bool unmaps = own_frees < kMinFreesInStep;
  const double frees = unmaps ? GainInStep(view, &AllocatorPoint::frees) : own_frees;
  if (frees < kMinFreesInStep) return std::nullopt;

  const bool retries = GainInStep(view, &AllocatorPoint::retries) > 0;
  const std::vector<Line> lines = TopLines(stacks, window, [&](const SampleKey& key) {
    if (!unmaps) return key.source == SampleKey::kGpuCall && key.call == pb::GpuCall::FREE;
    // An allocator that is out of room unmaps and maps inside whichever operator needs the memory.
    return IsTrainingSample(key) && key.Computes() &&
           (EmptiesCache(stacks, key.stack) || (retries && key.in_operator == pb::OPERATOR_INSIDE));
  });
  // Time that the host spends in these calls while the GPU is busy is not lost.
  const uint64_t lost_ns = std::min(unmaps ? Sum(lines).ns : window.Count(pb::WAIT_GPU_MEMORY),
                                    SaturatingSub(window.TrainingNs(), BusyNs(view.rank)));
  const std::optional<Cost> cost = Judge(view, window, {lost_ns});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kAllocatorThrash, *cost);
  finding.message =
      (unmaps ? "giving GPU memory back to the driver takes " : "cudaMalloc and cudaFree take ") +
      DescribeShareOfStep(window, lost_ns);
  finding.location = FirstPlace(lines);
  finding.notes.push_back(
      absl::StrFormat("a step frees memory %.1f times, where a settled one never does", frees));
  const bool empties_cache = !lines.empty() && EmptiesCache(stacks, lines.front().heaviest.stack);
  Advise(finding, view, *cost, ThrashFix(view, empties_cache, unmaps));
  return finding;
}

}  // namespace

constexpr FindingType catalog::kAllocatorThrash = {
    .id = "allocator-thrash",
    .meaning = "Steady steps allocate and free GPU memory.",
    .rule =
        "A lasting slowness in `cudaMalloc` and `cudaFree`, which a settled job does not call, or in "
        "unmapping expandable segments.",
    .fixes =
        "Remove `torch.cuda.empty_cache()`. If memory is nearly full, use a smaller batch or expandable "
        "segments. If shapes vary, turn `cudnn.benchmark` off.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectAllocatorThrash, .order = 240}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
