// The whole job runs on the CPU. For one operator that does, see gpu/cpu_operator.cc.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A job may try its model on the CPU before it moves it.
constexpr uint64_t kMinStepsWithoutLaunch = 3;

// The line of the user's that asked, if it did so itself: optimizers and frameworks ask unbidden.
const pb::Frame* AskingLine(const Stacks& stacks, const pb::CudaQuery& query) {
  for (const uint32_t index : stacks.FrameIndexes(query.stack())) {
    const pb::Frame& frame = stacks.FrameAt(index);
    const bool is_the_question = frame.function() == "is_available" || frame.function() == "device_count" ||
                                 frame.function() == "current_accelerator" ||
                                 absl::StrContains(frame.file(), "/torch/_C");
    if (stacks.OwnerOf(frame) == Owner::kTorch && is_the_question) continue;
    return stacks.OwnerOf(frame) == Owner::kUser ? &frame : nullptr;
  }
  return nullptr;
}

// The line that chooses a device, rather than one that prints or seeds.
const pb::Frame* BestAskingLine(const RankView& view) {
  const pb::Frame* first = nullptr;
  for (const pb::CudaQuery& query : view.rank.cuda_queries) {
    const pb::Frame* line = AskingLine(view.stacks(), query);
    if (line != nullptr && absl::StrContains(line->source(), "cpu")) return line;
    if (first == nullptr) first = line;
  }
  return first;
}

void ExplainFailedStart(Finding& finding, const Rank& rank) {
  const auto failed_count = std::ranges::find_if(
      rank.gpu.errors, [](const TimedCudaError& each) { return each.error.call() == "cudaGetDeviceCount"; });
  const int code = failed_count != rank.gpu.errors.end() ? failed_count->error.code() : 0;
  constexpr int kStubDriver = 34;
  constexpr int kInsufficientDriver = 35;
  constexpr int kNoDevice = 100;
  finding.message = "training runs on the CPU, because CUDA could not start";
  finding.notes.push_back(
      code == kInsufficientDriver ? "CUDA found no NVIDIA driver, or one too old for this PyTorch (error 35)"
      : code == kStubDriver       ? "CUDA loaded the toolkit's stub in place of the driver (error 34)"
      : code == kNoDevice         ? "the driver shows this process no GPU (error 100)"
      : code == 0                 ? "the driver is missing, or shows this process no GPU"
                                  : absl::StrFormat("the driver did not start (CUDA error %d)", code));
  finding.help =
      "check `nvidia-smi` (in a container, start it with `--gpus all`) and `stallwatch doctor`; "
      "set CUDA_VISIBLE_DEVICES= if the CPU is meant";
}

bool TouchesGpu(const RankView& view) {
  const StepAggregate& window = view.window();
  return window.Count(pb::COUNTER_LAUNCHES) > 0 || view.rank.gpu.whole.kernels > 0 ||
         window.Count(pb::COUNTER_COPIES) > 0 || window.Count(pb::COUNTER_SYNCS) > window.steps * 2;
}

}  // namespace

std::optional<Finding> DetectCpuFallback(const RankView& view) {
  const Rank& rank = view.rank;
  if (view.window().steps < kMinStepsWithoutLaunch || rank.status.gpus_hidden() || TouchesGpu(view))
    return std::nullopt;
  const bool cuda_works =
      std::ranges::any_of(rank.cuda_queries, [](const pb::CudaQuery& query) { return query.devices() > 0; });
  const bool cuda_failed = !cuda_works && !rank.cuda_queries.empty();
  const bool has_gpu =
      cuda_works || view.timeline.run().has_nvidia_hardware() || !view.timeline.machine_gpus().empty();
  const pb::Frame* asking = BestAskingLine(view);
  if (!has_gpu && asking == nullptr) return std::nullopt;

  const StepAggregate& steady = rank.history.steady();
  Finding finding{.id = id::kCpuFallback,
                  .kind = Finding::Kind::kOngoing,
                  .first_step = 1,
                  .last_step = steady.last_step,
                  .lost_s = Seconds(steady.phase_ns[pb::PHASE_FORWARD] + steady.phase_ns[pb::PHASE_BACKWARD] +
                                    steady.phase_ns[pb::PHASE_OPTIMIZER])};
  finding.location = FirstPlace(TopLines(
      view.stacks(), view.window(), [](const SampleKey& key) { return IsSampleOf(key, pb::PHASE_FORWARD); }));
  if (asking != nullptr && !cuda_works) finding.location = *asking;
  if (!rank.versions.built_with_cuda()) {
    finding.message = absl::StrFormat("training runs on the CPU, because PyTorch %s was built without CUDA",
                                      rank.versions.torch());
    finding.help = "install a CUDA build of PyTorch; set CUDA_VISIBLE_DEVICES= if the CPU is meant";
  } else if (cuda_failed) {
    ExplainFailedStart(finding, rank);
  } else {
    finding.message = "training runs on the CPU, though this machine has a GPU";
    finding.notes.push_back(
        absl::StrFormat("no kernel was launched in %s", FormatCount(view.window().steps, "step")));
    finding.help =
        "move the model and its batches with `.to(\"cuda\")`; set CUDA_VISIBLE_DEVICES= if the CPU is meant";
  }
  return finding;
}

}  // namespace stallwatch
