#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/gpu_time.h"
#include "collector/timeline/lines.h"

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

bool IsOutOfMemory(const pb::CudaError& error) { return !error.is_nccl() && error.code() == kOutOfMemory; }

const KnownError* Sticky(const pb::CudaError& error) {
  const auto* found = std::ranges::find(kStickyErrors, error.code(), &KnownError::code);
  return found != std::end(kStickyErrors) && !error.is_nccl() ? found : nullptr;
}

std::string InPhase(pb::Phase phase) {
  return phase == pb::PHASE_OTHER ? "" : absl::StrFormat(" in %s", PhaseName(phase));
}

bool EndsOf(const Rank& rank, const char* words) {
  return rank.exception && absl::StrContains(rank.exception->message(), words);
}

bool EndsOutOfMemory(const Rank& rank) { return EndsOf(rank, "CUDA") && EndsOf(rank, "out of memory"); }

// PyTorch meets other errors and gets over them, so those count only if the job then ends of one.
std::optional<TimedCudaError> FirstError(const Rank& rank) {
  const auto& errors = rank.gpu.errors;
  auto first =
      std::ranges::find_if(errors, [](const TimedCudaError& each) { return Sticky(each.error) != nullptr; });
  if (first != errors.end()) return *first;
  if (!EndsOf(rank, "CUDA") && !EndsOf(rank, "cuDNN") && !EndsOf(rank, "NCCL")) return std::nullopt;
  const bool of_memory = EndsOutOfMemory(rank);
  first = std::ranges::find_if(errors, [&](const TimedCudaError& each) {
    // A step that was under way when the job ended may have been counted since.
    return each.step + 1 >= rank.current_step() && IsOutOfMemory(each.error) == of_memory &&
           each.error.call() != "cudaGetDeviceCount";
  });
  if (first != errors.end()) return LacksCode(first->error) ? std::nullopt : std::optional(*first);
  if (!of_memory) return std::nullopt;
  // No wrapper sees the calls behind expandable segments, nor PyTorch's own limit.
  TimedCudaError unseen{.step = rank.current_step()};
  unseen.error.set_code(kOutOfMemory);
  unseen.error.set_stack(rank.exception->stack());
  unseen.error.set_phase(rank.exit ? rank.exit->phase() : rank.pulse.phase());
  return unseen;
}

std::string DescribeXid(uint32_t xid) {
  constexpr std::pair<uint32_t, const char*> kMeanings[] = {
      {13, "a kernel faulted"},      {31, "a bad address"},           {43, "a kernel was stopped"},
      {48, "an ECC error"},          {74, "an NVLink error"},         {79, "the GPU has fallen off the bus"},
      {94, "a contained ECC error"}, {95, "an uncontained ECC error"}};
  for (const auto& [number, meaning] : kMeanings) {
    if (number == xid) return absl::StrFormat("Xid %d (%s)", xid, meaning);
  }
  return absl::StrFormat("Xid %d", xid);
}

void AddGrowth(Finding& finding, const Rank& rank) {
  if (const auto& states = rank.gpu.states; !states.empty() && states.back().other_mib() > 0) {
    finding.notes.push_back(
        absl::StrFormat("other processes hold %s of it", FormatMib(states.back().other_mib())));
  }
  if (rank.memory.size() < 2) return;
  const MemoryPoint& first = rank.memory.front();
  const MemoryPoint& last = rank.memory.back();
  finding.notes.push_back(absl::StrFormat("tensors held %s at step %s, and %s at step %s",
                                          FormatMib(first.gpu_mib), FormatCount(first.step),
                                          FormatMib(last.gpu_mib), FormatCount(last.step)));
}

}  // namespace

std::optional<Finding> DetectCudaError(const RankView& view) {
  const Rank& rank = view.rank;
  const std::optional<TimedCudaError> first = FirstError(rank);
  if (!first) return std::nullopt;
  const pb::CudaError& error = first->error;
  Finding finding{.id = id::kCudaError,
                  .kind = Finding::Kind::kEvent,
                  .severity = Severity::kError,
                  .first_step = first->step,
                  .last_step = first->step,
                  .message = absl::StrFormat("%s failed with error %d%s", error.call(), error.code(),
                                             InPhase(error.phase())),
                  .location = PlaceOf(view.stacks(), error.stack()),
                  .help = "this is the first error, and later ones may be its echoes"};
  if (const KnownError* known = Sticky(error)) {
    absl::StrAppend(&finding.message, ": ", known->meaning);
    finding.help = known->help;
  } else if (IsOutOfMemory(error)) {
    finding.message = absl::StrFormat("the GPU is out of memory%s", InPhase(error.phase()));
    if (error.bytes() > 0)
      absl::StrAppend(&finding.message, ": ", FormatBytes(error.bytes()), " could not be allocated");
    finding.help =
        "if memory grew from step to step, look for kept tensors; else use a smaller batch or checkpointing";
    AddGrowth(finding, rank);
  } else if (error.call().empty()) {
    constexpr size_t kLongestMessage = 120;
    const std::string& text = rank.exception->message();
    finding.message = "a GPU library failed: " + Shorten(text.substr(0, text.find('\n')), kLongestMessage);
    finding.help = "an earlier kernel may be at fault: run with CUDA_LAUNCH_BLOCKING=1 to stop at its line";
  }
  if (!error.last_kernels().empty() &&
      (Sticky(error) != nullptr || (error.call().empty() && !IsOutOfMemory(error)))) {
    finding.notes.push_back("launched since the last good synchronisation: " +
                            DescribeLastKernels(view.timeline, error.last_kernels()));
  }
  if (!rank.gpu.xids.empty()) {
    finding.notes.push_back("the driver reported " +
                            absl::StrJoin(rank.gpu.xids, ", ", [](std::string* text, uint32_t xid) {
                              *text += DescribeXid(xid);
                            }));
  }
  return finding;
}

}  // namespace stallwatch
