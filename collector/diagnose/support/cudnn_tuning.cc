#include "collector/diagnose/support/cudnn_tuning.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "collector/timeline/allocator_churn.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

bool IsInConvolution(const Stacks& stacks, uint64_t stack) {
  const pb::Frame& frame = stacks.InnermostFrame(stack);
  const auto is_called = [&](const char* call) { return absl::StrContains(frame.source(), call); };
  return frame.file().ends_with("nn/modules/conv.py") ||
         std::ranges::any_of(std::array{"conv1d(", "conv2d(", "conv3d(", "conv_transpose"}, is_called);
}

}  // namespace

bool IsCallInConvolution(const RankView& view, const SampleKey& key) {
  return key.source == SampleKey::kGpuCall && IsTraining(key.phase) &&
         IsInConvolution(view.stacks(), key.stack);
}

uint64_t TuningNs(const RankView& view) {
  const StepAggregate& window = view.window();
  if (!view.rank.status.cudnn_benchmark()) return 0;
  const auto in_step = [&](pb::GpuCall::Kind kind) {
    return window.PerStep(Sum(window, [&](const SampleKey& key) {
                            return IsCallInConvolution(view, key) && key.call == kind;
                          }).count);
  };
  // Expandable segments call no cudaFree, and leave only the synchronisations. One that follows a copy is for
  // the convolution's arguments.
  const double timing_syncs =
      in_step(pb::GpuCall::SYNC) - in_step(pb::GpuCall::COPY_TO_DEVICE) - in_step(pb::GpuCall::COPY_TO_HOST);
  if (in_step(pb::GpuCall::FREE) < kMinFreesOfLoop &&
      (timing_syncs < 1 || !UnmapsSegments(view.rank, window)))
    return 0;
  const uint64_t forward_ns = Sum(window, [&](const SampleKey& key) {
                                return IsTrainingSample(key) && IsInConvolution(view.stacks(), key.stack);
                              }).ns;
  // Backward tunes up to two convolutions for each of forward's, and shows no line for them.
  return forward_ns + std::min(window.phase_ns[pb::PHASE_BACKWARD], 2 * forward_ns);
}

}  // namespace stallwatch
