// allocator-thrash: steady steps spend their time in getting GPU memory from the driver and giving it back.
//
// PyTorch caches GPU memory, so a settled job does neither. The signals are the count of frees and the time
// in cudaMalloc and cudaFree. Expandable segments use neither call, so there the count is the allocator's
// own, and the time is that in which the GPU idles at the lines that empty the cache. A cache that only
// grows, as when shapes vary, frees nothing and must not be flagged. Nor must a job that frees in every step
// while its GPU stays busy. Where the frees come from cuDNN's tuning, the time is that of all the tuning.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/cudnn_tuning.h"
#include "collector/timeline/allocator_churn.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

bool EmptiesCache(const Stacks& stacks, uint64_t stack) {
  return stacks.InnermostFrame(stack).function() == "empty_cache";
}

std::string_view ThrashFix(const RankView& view, bool empties_cache, bool unmaps) {
  if (empties_cache) return "remove `torch.cuda.empty_cache()` from the loop";
  if (GainInStep(view.rank, view.window(), &AllocatorPoint::retries) > 0) {
    return unmaps ? "memory is nearly full: use a smaller batch"
                  : "memory is nearly full: use a smaller batch, or "
                    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  }
  return "see what frees GPU memory at that line in every step, and keep that memory";
}

// Time that the host spends while the GPU is busy is not lost.
uint64_t WhileGpuIdles(const RankView& view, uint64_t host_ns) {
  return std::min(host_ns, SaturatingSub(view.window().TrainingNs(), BusyNs(view.rank)));
}

std::optional<Finding> DescribeTuning(const RankView& view, uint64_t tuning_ns) {
  const std::optional<Cost> cost = Judge(view, view.window(), {WhileGpuIdles(view, tuning_ns)});
  if (!cost) return std::nullopt;
  Finding finding = LastingFinding(catalog::kAllocatorThrash, *cost);
  finding.message =
      "cuDNN keeps tuning convolutions, for " + DescribeShareOfStep(view.window(), cost->lost_ns);
  finding.location = FirstPlace(TopLines(
      view.stacks(), view.window(), [&](const SampleKey& key) { return IsCallInConvolution(view, key); }));
  Advise(finding, view, *cost,
         "`torch.backends.cudnn.benchmark` tunes each new shape, and then empties the cache: turn it off, "
         "or pad the inputs to a few shapes");
  return finding;
}

std::optional<Finding> DetectAllocatorThrash(const RankView& view) {
  const StepAggregate& window = view.window();
  const Stacks& stacks = view.stacks();
  const bool unmaps = !CallsCudaFree(window);
  const double frees = FreesInStep(view.rank, window);
  if (frees < kMinFreesOfLoop) return std::nullopt;

  const bool retries = GainInStep(view.rank, window, &AllocatorPoint::retries) > 0;
  // An allocator that is out of room frees in any operator, and a convolution is no exception.
  if (const uint64_t tuning_ns = retries ? 0 : TuningNs(view); tuning_ns > 0)
    return DescribeTuning(view, tuning_ns);
  const std::vector<Line> lines = TopLines(stacks, window, [&](const SampleKey& key) {
    if (!unmaps) return key.source == SampleKey::kGpuCall && key.call == pb::GpuCall::FREE;
    // An allocator that is out of room unmaps and maps inside whichever operator needs the memory.
    return IsTrainingSample(key) && key.Computes() &&
           (EmptiesCache(stacks, key.stack) || (retries && key.in_operator == pb::OPERATOR_INSIDE));
  });
  const uint64_t lost_ns = WhileGpuIdles(view, unmaps ? Sum(lines).ns : window.Count(pb::WAIT_GPU_MEMORY));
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
  // No gain is promised, since much of the cost is unseen: mapping, the calls of the thread that runs
  // backward, and the clearing of memory. On an H100, steps gained 3.7x and 7.8x where the calls that are
  // seen explain 1.5x.
  finding.help = ThrashFix(view, empties_cache, unmaps);
  return finding;
}

}  // namespace

constexpr FindingType catalog::kAllocatorThrash = {
    .id = "allocator-thrash",
    .meaning = "Steady steps allocate and free GPU memory.",
    .rule =
        "A lasting slowness in `cudaMalloc` and `cudaFree`, which a settled job does not call, or in "
        "unmapping expandable segments. Where `cudnn.benchmark` empties the cache, its tuning counts too.",
    .fixes =
        "Remove `torch.cuda.empty_cache()`. If memory is nearly full, use a smaller batch or expandable "
        "segments. If shapes vary, turn `cudnn.benchmark` off.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectAllocatorThrash, .order = 240}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
