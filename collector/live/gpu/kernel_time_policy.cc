#include "collector/live/gpu/kernel_time_policy.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "collector/timeline/gpu_history.h"

namespace stallwatch {
namespace {

constexpr uint64_t kNotYet = UINT64_MAX;

// Five steps are enough for a median. Steps of many seconds need no more than two.
constexpr size_t kStepsToJudge = 5;
constexpr uint64_t kMinToJudgeNs = 500 * kMillisecond;
constexpr uint64_t kLongGroupNs = 10 * kSecond;
constexpr size_t kStepsInWindow = 5;
constexpr uint64_t kMinWindowNs = 100 * kMillisecond;

// On an idle GPU, a launch or a wait costs the host well under this. Time beyond it is waiting.
constexpr uint64_t kCallNs = 25 * kMicrosecond;
// CUPTI 13.0 adds 2 to 3.6 us to a launch on an H100's host. This leaves room for a slower one.
constexpr uint64_t kAddedToLaunchNs = 5 * kMicrosecond;
constexpr double kMinWaitingShare = 0.1;
// Launching stays about 15% slower, which a step pays for wherever the GPU waits for launches.
constexpr double kMaxShareAwaitingLaunches = 0.03;
constexpr double kMinShareOfLaunchingPhase = 0.1;
// A host has much time to spare if it waits this many times as long as CUPTI would take from it.
constexpr uint64_t kMarginOfWaiting = 4;

// Steps may be this much slower in a window. Windows are at most a twentieth of the time, so that is 0.5% of
// the run.
constexpr double kWindowBudget = 0.1;
constexpr uint64_t kRestInWindows = 20;
constexpr uint64_t kMinRestNs = 30 * kSecond;
// Steps may stay this much slower after a window, which is the least that a few steps can show.
constexpr double kLastingBudget = 0.03;
// Steps that have changed by this much are timed again sooner.
constexpr double kChange = 0.25;
constexpr uint64_t kRestInWindowsAfterChange = 3;
// A host that does not wait is timed too, if that adds at most this share to its steps, even for good.
constexpr double kMaxCostInTheOpen = 0.005;
// A job that has trained for less than this has little to lose.
constexpr uint64_t kEarlyNs = 600 * kSecond;
constexpr int kMaxLossyWindows = 3;
// A loop that reads its loss now and then falls back to its GPU, and is soon ahead again.
constexpr uint64_t kStepsToGetAhead = 2048;

}  // namespace

bool KernelTimePolicy::StepGroup::Has(size_t steps, uint64_t min_ns) const {
  return (durations_ns.size() >= steps && total_ns >= min_ns) ||
         (durations_ns.size() >= 2 && total_ns >= kLongGroupNs);
}

uint64_t KernelTimePolicy::StepGroup::MedianNs() const {
  std::vector<uint64_t> sorted = durations_ns;
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

// The fastest step is compared, since noise only ever slows a step.
bool KernelTimePolicy::StepGroup::IsSlowerThan(uint64_t usual_ns, double budget) const {
  return std::ranges::min(durations_ns) > usual_ns * (1 + budget);
}

uint64_t KernelTimePolicy::StepGroup::WaitedNs() const {
  return SaturatingSub(waited_ns, round_trips * kCallNs) +
         SaturatingSub(in_launch_ns, Total(launches) * kCallNs);
}

bool KernelTimePolicy::StepGroup::HidesCost() const {
  const uint64_t count = Total(launches);
  const uint64_t waiting_ns = std::max(queued_ns, WaitedNs());
  return count > 0 && waiting_ns >= count * kAddedToLaunchNs &&
         Share(waiting_ns, total_ns) >= kMinWaitingShare;
}

bool KernelTimePolicy::StepGroup::LaunchesLittle() const {
  return Total(launches) > 0 && Share(Total(launches) * kAddedToLaunchNs, total_ns) <= kMaxCostInTheOpen;
}

// A GPU may be far behind at the end of each phase and still wait for launches within it, as in the backward
// pass of a ResNet. Marks give only an upper bound on that time, so NVML's reading may lower it.
bool KernelTimePolicy::KeepsGpuFed(const StepGroup& group) const {
  if (!idle_in_step_ns_) return idle_share_.value_or(0) <= kMaxShareAwaitingLaunches;
  const double step_ns = Share(group.total_ns, group.durations_ns.size());
  // A host that waits for its GPU has time to spare. A phase that hardly launches, such as one that logs or
  // loads, then leaves the GPU idle for just as long whatever launches cost.
  const bool has_slack = group.WaitedNs() >= Total(group.launches) * kAddedToLaunchNs;
  uint64_t excused_ns = 0;
  uint64_t exposed_launches = 0;
  for (const pb::Phase phase : kPhases) {
    const uint64_t idle_ns = (*idle_in_step_ns_)[phase];
    if (has_slack && Share(group.launches[phase], Total(group.launches)) < kMinShareOfLaunchingPhase)
      excused_ns += idle_ns;
    if (idle_ns > 0 || !has_slack) exposed_launches += group.launches[phase];
  }
  if (Share(exposed_launches * kAddedToLaunchNs, group.total_ns) <= kMaxCostInTheOpen) return true;
  // A host that only just keeps the GPU busy would fail to with dearer launches. NVML cannot show that, so
  // its reading counts only if the host has much time to spare.
  const bool keeps_up_easily =
      group.WaitedNs() >= kMarginOfWaiting * Total(group.launches) * kAddedToLaunchNs;
  const double idle_share =
      std::min(Share(Total(*idle_in_step_ns_), step_ns), keeps_up_easily ? idle_share_.value_or(1) : 1);
  return idle_share - Share(excused_ns, step_ns) <= kMaxShareAwaitingLaunches;
}

void KernelTimePolicy::AddGpuState(const pb::GpuState& state) {
  if (const std::optional<uint32_t> percent = UtilisationOfSteps(state, trained_ns_))
    idle_share_ = 1 - *percent / 100.0;
}

void KernelTimePolicy::AddGpuStep(const pb::GpuStep& step) {
  if (!step.from_marks()) return;
  group_.marks.Add(MarkedTimes::Of(step));
  group_.queued_ns += step.busy_ns();
  if (step.lag_ns() > 2 * step.span_ns() + kMillisecond) ahead_until_step_ = steps_ + kStepsToGetAhead;
}

void KernelTimePolicy::NoteGraphs() {
  if (std::exchange(has_graphs_, true) || mode_ != GpuTimingMode::kAlways || stage_ == Stage::kGone) return;
  stage_ = Stage::kTiming;
}

void KernelTimePolicy::KeepStepWithPeers(TimingPlan& plan, uint32_t process) {
  plan_ = &plan;
  process_ = process;
}

// A rank that uses no GPU has no say.
bool KernelTimePolicy::BeginsWithPeers(const pb::Step& step) {
  if (step.unfinished()) return false;
  ++steps_;
  has_launched_ |= std::ranges::count(step.counts(), pb::COUNTER_LAUNCHES, &pb::Count::counter) > 0;
  return plan_ != nullptr && has_launched_ &&
         plan_->AddStep(process_, steps_, stage_ == Stage::kWaiting ? period_steps_ : 0);
}

void KernelTimePolicy::AddStep(uint64_t end_ns, const pb::Step& step) {
  const bool begins = BeginsWithPeers(step);
  if (!TakesWindows() || stage_ == Stage::kOverBudget || stage_ == Stage::kLossy || stage_ == Stage::kGone)
    return;
  if (begins) BeginWindow(usual_ns_);
  const PhaseTimes times = ToPhaseTimes(step.phase_ns());
  const bool is_steady = !step.starts_training() && !step.unfinished() && times[pb::PHASE_COMPILE] == 0;
  if (!is_steady || SaturatingSub(end_ns, Total(times)) < switched_ns_) {
    group_ = {};
    return;
  }
  group_.durations_ns.push_back(Total(times));
  group_.total_ns += Total(times);
  trained_ns_ += Total(times);
  for (const pb::Count& count : step.counts()) {
    const uint32_t counter = count.counter();
    if (counter == pb::WAIT_GPU) group_.waited_ns += count.value();
    if (counter == pb::COUNTER_LAUNCHES) group_.launches[KnownPhase(count.phase())] += count.value();
    if (counter == pb::COUNTER_SYNCS) group_.round_trips += count.value();
  }
  const bool is_full = stage_ == Stage::kTiming ? group_.Has(kStepsInWindow, kMinWindowNs)
                                                : group_.Has(kStepsToJudge, kMinToJudgeNs);
  // A broken job could write steps of no length for ever.
  constexpr size_t kMaxSteps = 1 << 16;
  if (!is_full && group_.durations_ns.size() < kMaxSteps) return;
  if (group_.marks.steps > 0) idle_in_step_ns_ = group_.marks.For(1).idle_ns;
  Judge(end_ns, group_);
  group_ = {};
}

void KernelTimePolicy::Judge(uint64_t now_ns, const StepGroup& group) {
  const bool is_free = mode_ == GpuTimingMode::kAlways || steps_ < ahead_until_step_;
  // With neither marks nor synchronisations, steps grow longer by themselves once the GPU's queue is full.
  const bool shows_cost = !is_free && (group.round_trips > 0 || group.marks.steps > 0 || !group.HidesCost());
  if (stage_ == Stage::kTiming) {
    stage_ =
        shows_cost && group.IsSlowerThan(before_ns_, kWindowBudget) ? Stage::kOverBudget : Stage::kChecking;
    timed_until_ns_ = now_ns;
    window_ns_ = group.total_ns;
    switched_ns_ = kNotYet;
    return;
  }
  if (stage_ == Stage::kChecking) {
    stage_ =
        shows_cost && group.IsSlowerThan(before_ns_, kLastingBudget) ? Stage::kOverBudget : Stage::kWaiting;
    return;
  }
  const bool has_changed = !is_free && std::abs(Share(group.MedianNs(), before_ns_) - 1) > kChange;
  uint64_t rest_ns = std::max(kMinRestNs, kRestInWindows * window_ns_);
  // The first group that shows a change may hold waits from before it, so the next one decides.
  const bool had_changed = std::exchange(has_changed_, has_changed);
  if (has_changed && had_changed) rest_ns = kRestInWindowsAfterChange * window_ns_;
  period_steps_ = 0;
  const bool is_hidden = (is_free || group.HidesCost()) && KeepsGpuFed(group);
  if (mode_ != GpuTimingMode::kAlways && !is_hidden && !group.LaunchesLittle()) return;
  if (plan_ != nullptr) {
    usual_ns_ = std::max<uint64_t>(group.MedianNs(), 1);
    const uint64_t period_ns = timed_until_ns_ == 0 ? kMinToJudgeNs : std::max(rest_ns, kMinToJudgeNs);
    period_steps_ = std::bit_ceil(std::clamp<uint64_t>(period_ns / usual_ns_, kStepsToJudge, UINT32_MAX));
  } else if (timed_until_ns_ == 0 || SaturatingSub(now_ns, timed_until_ns_) >= rest_ns) {
    BeginWindow(group.MedianNs());
  }
}

void KernelTimePolicy::BeginWindow(uint64_t usual_ns) {
  lossy_windows_in_a_row_ = std::exchange(window_has_lost_, false) ? lossy_windows_in_a_row_ + 1 : 0;
  stage_ = lossy_windows_in_a_row_ < kMaxLossyWindows ? Stage::kTiming : Stage::kLossy;
  before_ns_ = usual_ns;
  has_changed_ = false;
  switched_ns_ = kNotYet;
  period_steps_ = 0;
}

void KernelTimePolicy::AddTiming(uint64_t time_ns, const pb::GpuTiming& timing) {
  if (timing.state() == pb::GpuTiming::GONE) stage_ = Stage::kGone;
  if (timing.state() == pb::GpuTiming::LOST) has_lost_records_ = window_has_lost_ = true;
  if (mode_ == GpuTimingMode::kChurn) {
    if (timing.state() == pb::GpuTiming::ON) ++churned_windows_;
    if (timing.state() == pb::GpuTiming::ON || timing.state() == pb::GpuTiming::OFF)
      stage_ = timing.state() == pb::GpuTiming::ON ? Stage::kTiming : Stage::kWaiting;
  }
  const pb::GpuTiming::State awaited = stage_ == Stage::kTiming ? pb::GpuTiming::ON : pb::GpuTiming::OFF;
  if (timing.state() == awaited) switched_ns_ = time_ns;
}

KernelTimes KernelTimePolicy::wanted() const {
  if (mode_ == GpuTimingMode::kChurn) return stage_ == Stage::kWaiting ? KernelTimes::kYes : KernelTimes::kNo;
  if (TakesWindows() && stage_ != Stage::kTiming) return KernelTimes::kNo;
  if (mode_ == GpuTimingMode::kAlways) return KernelTimes::kYes;
  if (mode_ != GpuTimingMode::kAuto) return KernelTimes::kNo;
  return timed_until_ns_ == 0 && trained_ns_ < kEarlyNs ? KernelTimes::kEarlyWindow
                                                        : KernelTimes::kLaterWindow;
}

std::string KernelTimePolicy::BlindSpot(bool has_captured, bool has_ended) const {
  if (mode_ == GpuTimingMode::kOff) return "STALLWATCH_GPU is off: kernel times are unknown";
  if (mode_ == GpuTimingMode::kPassive)
    return "STALLWATCH_GPU is passive: the GPU's phases and kernel times are unknown";
  if (mode_ == GpuTimingMode::kChurn)
    return has_ended ? absl::StrCat("kernel times were switched on ", churned_windows_, " times, as a test")
                     : "";
  if (stage_ == Stage::kLossy) return "CUPTI kept losing records, so no more kernel times were taken";
  // The records of running kernels are also lost when a profiler takes over, and the shim has then said that.
  if (has_lost_records_ && has_ended && stage_ != Stage::kGone)
    return "CUPTI lost records, so some steps have no kernel times";
  if (mode_ == GpuTimingMode::kAlways || stage_ == Stage::kGone) return "";
  if (stage_ == Stage::kOverBudget)
    return "steps became slower when kernel times were taken, so no more were taken";
  if (has_captured)
    return "kernel times are not taken after a CUDA graph is made; STALLWATCH_GPU=always takes them";
  if (!has_ended || timed_until_ns_ != 0 || stage_ == Stage::kTiming) return "";
  return absl::StrCat("kernel times are unknown, because the run was short or they could slow ",
                      plan_ != nullptr ? "a rank" : "it", "; STALLWATCH_GPU=always takes them");
}

}  // namespace stallwatch
