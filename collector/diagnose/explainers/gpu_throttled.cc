// gpu-throttled: the GPU runs slower than it can, because its clock is held down or another process uses it.
//
// The signals are NVML's readings of the clock, the reasons for throttling, and other processes' use. The
// loss is that share of the time in which the GPU is busy, so a job that waits for its host is not flagged.
// Nor is a brief dip, a card that runs at its own default power limit as designed, or a GPU that also drives
// a display.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/knowledge/throttling.h"
#include "collector/timeline/gpu_load.h"

namespace stallwatch {
namespace {

// The trouble must show in this many readings in a row, so that a brief dip does not count.
constexpr size_t kMinReadings = 3;
// A busy GPU runs somewhat below its top clock by design.
constexpr double kUsualShareOfTopClock = 0.85;
// Two busy processes take turns on a GPU, so another process (a tenant) costs at most half of the time.
constexpr double kMaxShareOfTenant = 0.5;
// Where the driver gives only memory, a tenant must hold more than a display or an idle context does.
constexpr uint32_t kMinMibOfTenant = 1024;

// Returns the least value of `measure` over the latest readings.
template <typename Measure>
double MinOfLatestReadings(const RankView& view, Measure measure) {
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
  // Small cards, such as the T4, are built to run at under half of their top clock at their default power
  // limit.
  if (IsOnlyPowerCap(state.throttle_reasons()) && !HasLoweredLimit(state)) return 0;
  const double usual_mhz = kUsualShareOfTopClock * state.top_clock_mhz();
  return state.clock_mhz() < usual_mhz ? 1 - state.clock_mhz() / usual_mhz : 0;
}

double ShareLostToTenant(const pb::GpuState& state) {
  if (state.has_other_utilisation_percent())
    return std::min(state.other_utilisation_percent() / 100.0, kMaxShareOfTenant);
  return state.other_mib() >= kMinMibOfTenant ? kMaxShareOfTenant : 0;
}

std::optional<Cost> JudgeShare(const RankView& view, double (*share)(const pb::GpuState&)) {
  return Judge(view, view.window(), {ClampToU64(BusyNs(view.rank) * MinOfLatestReadings(view, share))});
}

Finding DescribeClock(const RankView& view, const Cost& cost, const pb::GpuState& state) {
  Finding finding = LastingFinding(catalog::kGpuThrottled, cost);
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
  Finding finding = LastingFinding(catalog::kGpuThrottled, cost);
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

std::optional<Finding> DetectGpuThrottled(const RankView& view) {
  const auto& states = view.rank.gpu.states;
  if (states.size() < kMinReadings) return std::nullopt;
  if (const auto cost = JudgeShare(view, ShareLostToClock)) return DescribeClock(view, *cost, states.back());
  if (const auto cost = JudgeShare(view, ShareLostToTenant)) return DescribeTenant(*cost, states.back());
  return std::nullopt;
}

}  // namespace

constexpr FindingType catalog::kGpuThrottled = {
    .id = "gpu-throttled",
    .meaning = "The GPU runs slower than it can.",
    .rule =
        "The GPU sets the pace, and three readings of NVML in a row show another process that computes on "
        "it, or a clock held under 85% of its top by heat or power. The card's own default power limit does "
        "not count.",
    .fixes = "Check cooling and power with `nvidia-smi -q -d PERFORMANCE`, or choose another GPU.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectGpuThrottled, .order = 260}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
