// cpu-fallback: work that was meant for a GPU runs on the CPU. The finding has two detectors.
//
// DetectJobOnCpu finds a job that trains without touching a GPU, although the machine has one or the user's
// code asked for CUDA. It must not flag a job that hides the GPUs with an empty CUDA_VISIBLE_DEVICES, nor one
// on a machine without a GPU in which only PyTorch or a framework asked.
//
// DetectOperatorOnCpu finds a function in forward that copies a tensor to the host, computes there, and
// copies a result back. Its signals are the lines of the copies and the samples between those lines. It must
// not flag a job that only reads values or logs tensors, since nothing is copied back.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// A job may try its model on the CPU before it moves it.
constexpr uint64_t kMinStepsWithoutLaunch = 3;
// A smaller copy is a number being read, which `host-sync` covers.
constexpr uint64_t kMinBytesOfTensor = 1024;
// A loop may call `torch.cuda.synchronize()` around its timers even though its model is on the CPU.
constexpr uint64_t kMaxSyncsInIdleStep = 2;

// Returns the line that asked whether CUDA is available, if it is the user's own. Optimizers and frameworks
// ask in every job, which says nothing of what the user meant.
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

// Prefers the line that chooses a device to one that only prints or seeds.
const pb::Frame* BestAskingLine(const RankView& view) {
  const pb::Frame* first = nullptr;
  for (const pb::CudaQuery& query : view.rank.cuda_queries) {
    const pb::Frame* line = AskingLine(view.stacks(), query);
    if (line != nullptr && absl::StrContains(line->source(), "cpu")) return line;
    if (first == nullptr) first = line;
  }
  return first;
}

// `code` is what cudaGetDeviceCount returned, or 0 if it was not seen to fail.
std::string DescribeDriverError(int code) {
  constexpr int kStubDriver = 34;
  constexpr int kInsufficientDriver = 35;
  constexpr int kNoDevice = 100;
  switch (code) {
    case kInsufficientDriver:
      return "CUDA found no NVIDIA driver, or one too old for this PyTorch (error 35)";
    case kStubDriver:
      return "CUDA loaded the toolkit's stub in place of the driver (error 34)";
    case kNoDevice:
      return "the driver shows this process no GPU (error 100)";
    case 0:
      return "the driver is missing, or shows this process no GPU";
    default:
      return absl::StrFormat("the driver did not start (CUDA error %d)", code);
  }
}

void ExplainFailedStart(Finding& finding, const Rank& rank) {
  const auto failed_count = std::ranges::find_if(
      rank.gpu.errors, [](const TimedCudaError& each) { return each.error.call() == "cudaGetDeviceCount"; });
  const int code = failed_count != rank.gpu.errors.end() ? failed_count->error.code() : 0;
  finding.message = "training runs on the CPU, because CUDA could not start";
  finding.notes.push_back(DescribeDriverError(code));
  finding.help =
      "check `nvidia-smi` (in a container, start it with `--gpus all`) and `stallwatch doctor`; "
      "set CUDA_VISIBLE_DEVICES= if the CPU is meant";
}

bool TouchesGpu(const RankView& view) {
  const StepAggregate& window = view.window();
  return window.Count(pb::COUNTER_LAUNCHES) > 0 || view.rank.gpu.whole.kernels > 0 ||
         window.Count(pb::COUNTER_COPIES) > 0 ||
         window.Count(pb::COUNTER_SYNCS) > window.steps * kMaxSyncsInIdleStep;
}

std::optional<Finding> DetectJobOnCpu(const RankView& view) {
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
  Finding finding{.id = catalog::kCpuFallback.id,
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

// Returns the lines of forward that copy tensors, and not just numbers, in that direction.
std::vector<Line> Copies(const RankView& view, pb::GpuCall::Kind direction) {
  std::vector<Line> lines = TopLines(view.stacks(), view.window(), [&](const SampleKey& key) {
    return key.source == SampleKey::kGpuCall && key.call == direction && key.phase == pb::PHASE_FORWARD;
  });
  std::erase_if(lines, [&](const Line& line) {
    return line.frame == nullptr ||
           line.weight.bytes < kMinBytesOfTensor * std::max(line.weight.count, view.window().steps / 2);
  });
  return lines;
}

// Calls are summed for each pulse, so a window may hold one more or fewer than its steps made. Rounding the
// calls in a step removes that error.
double BytesInStep(const StepAggregate& window, const Line& copies) {
  const double calls = window.PerStep(copies.weight.count);
  return Share(copies.weight.bytes, copies.weight.count) * (calls >= 0.5 ? std::round(calls) : calls);
}

bool InSameFunction(const pb::Frame& a, const pb::Frame& b) {
  return a.file() == b.file() && a.function() == b.function();
}

std::optional<Finding> DetectOperatorOnCpu(const RankView& view) {
  const StepAggregate& window = view.window();
  if (window.Count(pb::COUNTER_BYTES_TO_HOST, pb::PHASE_FORWARD) == 0) return std::nullopt;
  const Stacks& stacks = view.stacks();
  for (const Line& down : Copies(view, pb::GpuCall::COPY_TO_HOST)) {
    const std::vector<Line> ups = Copies(view, pb::GpuCall::COPY_TO_DEVICE);
    const auto up = std::ranges::find_if(ups, [&](const Line& line) {
      return InSameFunction(*line.frame, *down.frame) && line.frame->line() >= down.frame->line();
    });
    if (up == ups.end()) continue;
    const std::vector<Line> between = TopLines(stacks, window, [&](const SampleKey& key) {
      return IsSampleOf(key, pb::PHASE_FORWARD) && key.Computes() &&
             std::ranges::any_of(stacks.FrameIndexes(key.stack), [&](uint32_t index) {
               const pb::Frame& frame = stacks.FrameAt(index);
               return InSameFunction(frame, *down.frame) && frame.line() >= down.frame->line() &&
                      frame.line() <= up->frame->line();
             });
    });
    // The operator's gradient makes the same trip, and is taken to have the same share of backward.
    const double share = std::min(1.0, Share(Sum(between).ns, OwnNs(window, pb::PHASE_FORWARD)));
    const bool goes_back = window.Count(pb::COUNTER_BYTES_TO_HOST, pb::PHASE_BACKWARD) > 0;
    const uint64_t lost_ns = ClampToU64(
        share * (OwnNs(window, pb::PHASE_FORWARD) + (goes_back ? OwnNs(window, pb::PHASE_BACKWARD) : 0)));
    const std::optional<Cost> cost = Judge(view, window, {lost_ns});
    if (!cost) continue;
    Finding finding = LastingFinding(catalog::kCpuFallback, *cost);
    finding.subject = "operator";
    finding.message =
        "an operator runs on the CPU while the GPU waits, for " + DescribeShareOfStep(window, lost_ns);
    finding.location = FirstPlace(between);
    finding.notes.push_back(
        absl::StrFormat("each step copies %s to the host at %s, and %s back at %s",
                        FormatBytes(BytesInStep(window, down)), view.timeline.Place(*down.frame),
                        FormatBytes(BytesInStep(window, *up)), view.timeline.Place(*up->frame)));
    Advise(
        finding, view, *cost,
        "compute it on the GPU; a constant that it needs moves with the model if it is a `register_buffer`");
    return finding;
  }
  return std::nullopt;
}

// What runs on the host between the two copies may be NumPy or a loop.
bool ClaimsTripToCpu(const KindOfTime& time) { return time.Computes() && time.is_of_gpu_job; }

}  // namespace

constexpr FindingType catalog::kCpuFallback = {
    .id = "cpu-fallback",
    .meaning = "Work that was meant for a GPU runs on the CPU.",
    .rule =
        "Three steps launch nothing, and either the machine has an NVIDIA GPU, or your own code asked for "
        "CUDA and it did not start. An empty `CUDA_VISIBLE_DEVICES` means that the CPU is meant. It is also "
        "raised, as a lasting slowness, when forward copies a tensor to the host, computes there, and copies "
        "it back.",
    .fixes =
        "Check the driver with `nvidia-smi` and `stallwatch doctor`. Install a CUDA build of PyTorch. Move "
        "the model and its batches with `.to(\"cuda\")`. Register constants as buffers, so that they move "
        "with the model.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectJobOnCpu, .order = 140},
                  {.pace = Pace::kDeliberate, .of_rank = DetectOperatorOnCpu, .order = 210}},
    .claims = ClaimsTripToCpu,
    .explains = {{&kSlowBackward, Reach::kSameRank},
                 {&kHostSync, Reach::kSameRank},
                 {&kSlowStep, Reach::kSameRank}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
