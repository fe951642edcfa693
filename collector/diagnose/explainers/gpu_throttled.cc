#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/diagnose/explainers/gpu_time.h"
#include "collector/knowledge/throttling.h"

namespace stallwatch {
namespace {

constexpr size_t kMinReadings = 3;
// A busy GPU runs somewhat below its top clock by design.
constexpr double kUsualShareOfTopClock = 0.85;
// Small cards, such as the T4, are built to run far below it at their own power limit.
constexpr double kUsualShareAtDefaultLimit = 0.6;
// Two busy processes take turns.
constexpr double kMaxShareOfTenant = 0.5;
// More than a display or an idle context holds.
constexpr uint32_t kMinMibOfTenant = 1024;

// The least of `measure` over the latest readings, so that a moment's dip is nothing.
template <typename Measure>
double Lately(const RankView& view, Measure measure) {
  const auto& states = view.rank.gpu.states;
  double least = 1;
  for (auto state = states.end() - kMinReadings; state != states.end(); ++state)
    least = std::min(least, measure(*state));
  return least;
}

bool HasLoweredLimit(const pb::GpuState& state) {
  return state.power_limit_w() < state.default_power_limit_w();
}

double ShareLostToClock(const pb::GpuState& state) {
  if (DescribeThrottling(state.throttle_reasons()).empty() || state.clock_mhz() == 0) return 0;
  const bool by_design = IsOnlyPowerCap(state.throttle_reasons()) && !HasLoweredLimit(state);
  const double usual_mhz =
      (by_design ? kUsualShareAtDefaultLimit : kUsualShareOfTopClock) * state.top_clock_mhz();
  return state.clock_mhz() < usual_mhz ? 1 - state.clock_mhz() / usual_mhz : 0;
}

double ShareLostToTenant(const pb::GpuState& state) {
  if (state.has_other_utilisation_percent())
    return std::min(state.other_utilisation_percent() / 100.0, kMaxShareOfTenant);
  return state.other_mib() >= kMinMibOfTenant ? kMaxShareOfTenant : 0;
}

std::optional<Cost> JudgeShare(const RankView& view, double (*share)(const pb::GpuState&)) {
  return Judge(view, view.window(), {ClampToU64(BusyNs(view) * Lately(view, share))});
}

Finding DescribeClock(const RankView& view, const Cost& cost, const pb::GpuState& state) {
  Finding finding = LastingFinding(id::kGpuThrottled, cost);
  finding.message = absl::StrFormat("the GPU runs at %d of %d MHz, held back by %s", state.clock_mhz(),
                                    state.top_clock_mhz(), DescribeThrottling(state.throttle_reasons()));
  finding.notes.push_back(absl::StrFormat("it is at %d C, and draws %d of %d W", state.temperature_c(),
                                          state.power_w(), state.power_limit_w()));
  Advise(finding, view, cost,
         IsOnlyPowerCap(state.throttle_reasons()) && HasLoweredLimit(state)
             ? absl::StrFormat("its power limit was lowered: `nvidia-smi -pl %d` restores it",
                               state.default_power_limit_w())
             : "check the cooling, the power supply and `nvidia-smi -q -d PERFORMANCE`, or use another GPU");
  return finding;
}

Finding DescribeTenant(const Cost& cost, const pb::GpuState& state) {
  Finding finding = LastingFinding(id::kGpuThrottled, cost);
  finding.subject = "tenant";
  finding.message = absl::StrFormat("the GPU is shared with %d other %s", state.other_processes(),
                                    state.other_processes() == 1 ? "process" : "processes");
  if (state.has_other_utilisation_percent()) {
    finding.notes.push_back(
        absl::StrFormat("others keep it busy %d%% of the time", state.other_utilisation_percent()));
  } else {
    finding.severity = Severity::kNote;
    finding.notes.emplace_back("the driver does not say whether others compute on it");
  }
  if (state.other_mib() > 0) {
    finding.notes.push_back(absl::StrFormat("they hold %s of its memory", FormatMib(state.other_mib())));
  }
  finding.help = "see `nvidia-smi`, and choose a free GPU with CUDA_VISIBLE_DEVICES";
  return finding;
}

}  // namespace

std::optional<Finding> DetectGpuThrottled(const RankView& view) {
  const auto& states = view.rank.gpu.states;
  if (states.size() < kMinReadings) return std::nullopt;
  if (const auto cost = JudgeShare(view, ShareLostToClock)) return DescribeClock(view, *cost, states.back());
  if (const auto cost = JudgeShare(view, ShareLostToTenant)) return DescribeTenant(*cost, states.back());
  return std::nullopt;
}

}  // namespace stallwatch
