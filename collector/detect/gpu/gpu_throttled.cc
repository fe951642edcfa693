#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/gpu/nvml.h"

namespace stallwatch {
namespace {

constexpr size_t kFewestReadings = 3;
// A busy GPU at its power cap runs somewhat below its top clock by design.
constexpr double kUsualShareOfTopClock = 0.85;
// More than a display or an idle context holds.
constexpr uint32_t kLeastMibOfTenant = 1024;
// Two busy processes take turns.
constexpr double kShareLostToTenant = 0.5;

}  // namespace

std::optional<Finding> DetectGpuThrottled(const Inquiry& inquiry) {
  const auto& states = inquiry.rank.gpu.states;
  if (states.size() < kFewestReadings) return std::nullopt;
  const Stretch& window = inquiry.window();
  const GpuTotals gpu = inquiry.rank.gpu.Window();
  const double on_gpu_ns =
      gpu.steps > 0 ? (1 - gpu.IdleShare()) * window.TrainingNs() : window.Count(pb::WAIT_GPU);
  const auto lately = [&](auto holds) {
    return std::all_of(states.end() - kFewestReadings, states.end(), holds);
  };
  const pb::GpuState& state = states.back();

  if (lately([](const pb::GpuState& each) { return !DescribeThrottling(each.throttle_reasons()).empty(); })) {
    const double slower = 1 - Share(state.clock_mhz(), kUsualShareOfTopClock * state.top_clock_mhz());
    const bool is_known = state.top_clock_mhz() > 0 && slower > 0;
    if (const auto cost =
            Judge(inquiry, window, {static_cast<uint64_t>(is_known ? on_gpu_ns * slower : 0)})) {
      Finding finding = LastingFinding(id::kGpuThrottled, *cost);
      finding.message = absl::StrFormat("the GPU runs at %d of %d MHz, held back by %s", state.clock_mhz(),
                                        state.top_clock_mhz(), DescribeThrottling(state.throttle_reasons()));
      finding.notes.push_back(absl::StrFormat("it is at %d C, and draws %d of %d W", state.temperature_c(),
                                              state.power_w(), state.power_limit_w()));
      Advise(finding, inquiry, *cost,
             "check the cooling, the power supply and `nvidia-smi -q -d PERFORMANCE`, or use another GPU");
      return finding;
    }
  }
  if (!lately([](const pb::GpuState& each) { return each.other_mib() >= kLeastMibOfTenant; }))
    return std::nullopt;
  const std::optional<Cost> cost =
      Judge(inquiry, window, {static_cast<uint64_t>(on_gpu_ns * kShareLostToTenant)});
  if (!cost) return std::nullopt;
  Finding finding = LastingFinding(id::kGpuThrottled, *cost);
  finding.subject = "tenant";
  finding.message = absl::StrFormat("the GPU is shared with %d other %s", state.other_processes(),
                                    state.other_processes() == 1 ? "process" : "processes");
  finding.notes.push_back(
      absl::StrFormat("they hold %s of its memory", FormatBytes(state.other_mib() * 1048576.0)));
  finding.help = "see `nvidia-smi`, and choose a free GPU with CUDA_VISIBLE_DEVICES";
  return finding;
}

}  // namespace stallwatch
