#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/diagnose/detectors.h"
#include "collector/knowledge/fat_binary.h"
#include "collector/knowledge/kernel_name.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

std::optional<Finding> DetectWrongArch(const RankView& view) {
  const Rank& rank = view.rank;
  const auto first = std::ranges::find_if(rank.gpu.errors, LacksCode, &TimedCudaError::error);
  if (first == rank.gpu.errors.end()) return std::nullopt;
  const pb::CudaError& error = first->error;
  const std::string& library = view.timeline.Kernel(error.kernel()).library();
  const auto device = rank.gpu.devices.find(error.device());
  const int capability = device != rank.gpu.devices.end() ? static_cast<int>(device->second.capability()) : 0;
  Finding finding{
      .id = id::kWrongArch,
      .kind = Finding::Kind::kEvent,
      .severity = Severity::kError,
      .first_step = first->step,
      .last_step = first->step,
      .message = absl::StrFormat("%s has no code for this GPU",
                                 library.empty() ? "a library" : view.timeline.ShortPath(library)),
      .location = PlaceOf(view.stacks(), error.stack()),
      .help = "rebuild it with this GPU's capability in TORCH_CUDA_ARCH_LIST"};
  if (capability > 0) {
    absl::StrAppendFormat(&finding.message, ", %s (sm_%d)", device->second.name(), capability);
    // It must go on working on the job's other GPUs.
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
  if (!error.architectures().empty()) finding.notes.push_back("the library holds " + error.architectures());
  if (error.code() == kPtxTooNew)
    finding.notes.emplace_back("its PTX is too new for this driver, so a newer driver would also do");
  return finding;
}

}  // namespace stallwatch
