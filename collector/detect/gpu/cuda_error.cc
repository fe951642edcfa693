#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/detectors.h"
#include "collector/detect/lines.h"

namespace stallwatch {
namespace {

constexpr int kOutOfMemory = 2;
constexpr const char* kFindTheKernel =
    "one of those kernels is at fault, not the call that reported it: run with CUDA_LAUNCH_BLOCKING=1 to "
    "stop at its line";

struct KnownError {
  int code;
  const char* meaning;
  const char* help;
};

// After any of these the process cannot use CUDA again.
constexpr KnownError kStickyErrors[] = {
    {214, "uncorrectable ECC error",
     "the GPU's memory is failing: use another GPU, and tell whoever runs the machine"},
    {700, "illegal memory access", kFindTheKernel},
    {702, "launch timed out", "the GPU also drives a display: use another, or shorter kernels"},
    {710, "device-side assert",
     "look for an index or a label out of range; CUDA_LAUNCH_BLOCKING=1 stops at its line"},
    {714, "hardware stack error", kFindTheKernel},
    {715, "illegal instruction", kFindTheKernel},
    {716, "misaligned address", kFindTheKernel},
    {717, "invalid address space", kFindTheKernel},
    {718, "invalid program counter", kFindTheKernel},
    {719, "unspecified launch failure", kFindTheKernel},
};

const KnownError* Sticky(const pb::CudaError& error) {
  const auto* found = std::ranges::find(kStickyErrors, error.code(), &KnownError::code);
  return found != std::end(kStickyErrors) && !error.is_nccl() ? found : nullptr;
}

// PyTorch meets other errors and gets over them, so those count only if the job then ends of one.
const TimedCudaError* FirstError(const Rank& rank) {
  const auto& errors = rank.gpu.errors;
  auto first =
      std::ranges::find_if(errors, [](const TimedCudaError& each) { return Sticky(each.error) != nullptr; });
  if (first == errors.end() && rank.exception && rank.UsesGpu() &&
      (absl::StrContains(rank.exception->message(), "CUDA") ||
       absl::StrContains(rank.exception->message(), "NCCL"))) {
    first = std::ranges::find(errors, rank.current_step(), &TimedCudaError::step);
    const auto of_memory = [](const TimedCudaError& each) {
      return !each.error.is_nccl() && each.error.code() == kOutOfMemory;
    };
    if (absl::StrContains(rank.exception->message(), "out of memory"))
      first = std::ranges::find_if(errors, of_memory);
  }
  return first != errors.end() ? &*first : nullptr;
}

void AddGrowth(Finding& finding, const Rank& rank) {
  if (rank.memory.size() < 2) return;
  const MemoryPoint& first = rank.memory.front();
  const MemoryPoint& last = rank.memory.back();
  finding.notes.push_back(absl::StrFormat("tensors held %s at step %s, and %s at step %s",
                                          FormatBytes(first.gpu_mib * 1048576.0), FormatCount(first.step),
                                          FormatBytes(last.gpu_mib * 1048576.0), FormatCount(last.step)));
}

}  // namespace

std::optional<Finding> DetectCudaError(const Inquiry& inquiry) {
  const Rank& rank = inquiry.rank;
  const TimedCudaError* first = FirstError(rank);
  if (first == nullptr) return std::nullopt;
  const pb::CudaError& error = first->error;
  Finding finding{.id = id::kCudaError,
                  .kind = Finding::Kind::kEvent,
                  .severity = Severity::kError,
                  .first_step = first->step,
                  .last_step = first->step,
                  .message = absl::StrFormat("%s failed with error %d in %s", error.call(), error.code(),
                                             PhaseName(error.phase())),
                  .location = PlaceOf(inquiry.stacks(), error.stack()),
                  .help = "this is the first error, and later ones may be its echoes"};
  if (const KnownError* known = Sticky(error)) {
    absl::StrAppend(&finding.message, ": ", known->meaning);
    finding.help = known->help;
  } else if (!error.is_nccl() && error.code() == kOutOfMemory) {
    finding.message = absl::StrFormat("the GPU is out of memory: %s could not be allocated in %s",
                                      FormatBytes(error.bytes()), PhaseName(error.phase()));
    finding.help =
        "if memory grew from step to step, look for kept tensors; else use a smaller batch or checkpointing";
    AddGrowth(finding, rank);
  }
  if (!error.last_kernels().empty() && Sticky(error) != nullptr) {
    constexpr size_t kLongestKernelName = 80;
    finding.notes.push_back(
        "launched since the last good synchronisation: " +
        absl::StrJoin(error.last_kernels(), ", ", [&](std::string* text, uint32_t kernel) {
          *text += Shorten(inquiry.timeline.Kernel(kernel).name(), kLongestKernelName);
        }));
  }
  if (!rank.gpu.xids.empty())
    finding.notes.push_back("the driver reported Xid " + absl::StrJoin(rank.gpu.xids, ", "));
  return finding;
}

}  // namespace stallwatch
