// wrong-arch: a library has no code that this GPU can run.
//
// The signal is a launch that fails with "no kernel image", or with PTX that is too new for the driver. The
// finding names the library and the architectures that it holds, and gives the TORCH_CUDA_ARCH_LIST to
// rebuild it with. The detector goes by the failure alone, so a library that lacks code for this GPU but is
// never launched is not flagged.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "collector/diagnose/catalog.h"
#include "collector/knowledge/fat_binary.h"
#include "collector/knowledge/kernel_name.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A job that has not ended this long after the failure has caught it, even if it has made no step.
constexpr uint64_t kMaxTimeToEnd = 5 * kSecond;

bool HasEndedOf(const Rank& rank, const TimedCudaError& failure) {
  // A step that was under way when the job ended may have been counted since.
  return (rank.exception || (rank.exit && (!rank.exit->clean() || rank.exit->status() != 0))) &&
         failure.step + 1 >= rank.current_step();
}

// Returns the failure that ended the job, or else the first. One that names its kernel tells more.
const TimedCudaError* FindFailure(const Rank& rank) {
  const auto worth = [&](const TimedCudaError& each) {
    return std::tuple(LacksCode(each.error), HasEndedOf(rank, each), each.error.kernel() != 0);
  };
  const auto best = std::ranges::max_element(rank.gpu.errors, {}, worth);
  return best != rank.gpu.errors.end() && LacksCode(best->error) ? &*best : nullptr;
}

std::optional<Finding> DetectWrongArch(const RankView& view) {
  const Rank& rank = view.rank;
  const TimedCudaError* const first = FindFailure(rank);
  if (first == nullptr) return std::nullopt;
  const bool is_fatal = HasEndedOf(rank, *first);
  if (!is_fatal && !rank.exit && rank.now_ns < first->time_ns + kMaxTimeToEnd) return std::nullopt;
  const pb::CudaError& error = first->error;
  const std::string& library = view.timeline.Kernel(error.kernel()).library();
  const auto device = rank.gpu.devices.find(error.device());
  const int capability = device != rank.gpu.devices.end() ? static_cast<int>(device->second.capability()) : 0;
  Finding finding{
      .id = catalog::kWrongArch.id,
      .kind = Finding::Kind::kEvent,
      .severity = is_fatal ? Severity::kError : Severity::kWarning,
      .first_step = first->step,
      .last_step = first->step,
      .message = absl::StrFormat("%s has no code for this GPU",
                                 library.empty() ? "a library" : view.timeline.ShortPath(library)),
      .location = PlaceOf(view.stacks(), error.stack()),
      .help = "rebuild it with this GPU's capability in TORCH_CUDA_ARCH_LIST"};
  if (capability > 0) {
    absl::StrAppendFormat(&finding.message, ", %s (sm_%d)", device->second.name(), capability);
    // The rebuilt library must also work on the other GPUs that the rank sees.
    std::set<int> capabilities;
    for (const auto& [index, each] : rank.gpu.devices)
      capabilities.insert(static_cast<int>(each.capability()));
    finding.help =
        absl::StrContains(library, "/libtorch_cuda")
            ? absl::StrFormat(
                  "install a build of PyTorch that has sm_%d, or build it with TORCH_CUDA_ARCH_LIST=\"%s\"",
                  capability, TorchArchList(capabilities))
            : absl::StrFormat(
                  "rebuild it with TORCH_CUDA_ARCH_LIST=\"%s\", or install a build that has sm_%d",
                  TorchArchList(capabilities), capability);
  }
  if (error.kernel() != 0) {
    finding.notes.push_back(absl::StrFormat("%s failed for %s", error.call(),
                                            ShortKernelName(view.timeline.Kernel(error.kernel()).name())));
  }
  if (!is_fatal)
    finding.notes.emplace_back("the job went on, so it may be using slower code in that kernel's place");
  if (!error.architectures().empty()) finding.notes.push_back("the library holds " + error.architectures());
  if (error.code() == kPtxTooNew)
    finding.notes.emplace_back("its PTX is too new for this driver, so a newer driver would also do");
  return finding;
}

}  // namespace

constexpr FindingType catalog::kWrongArch = {
    .id = "wrong-arch",
    .meaning = "A library has no code for this GPU.",
    .rule =
        "A launch fails with \"no kernel image\", or with PTX too new for the driver. \"Named symbol not "
        "found\" and \"invalid device function\" count where the library lacks code for this GPU. It is a "
        "warning if the job goes on.",
    .fixes = "Rebuild the library with the `TORCH_CUDA_ARCH_LIST` that the alert gives.",
    .detectors = {{.pace = Pace::kUrgent, .of_rank = DetectWrongArch, .order = 80}},
    .explains = {{&kCudaError, Reach::kAfterwards}},
};

}  // namespace stallwatch
