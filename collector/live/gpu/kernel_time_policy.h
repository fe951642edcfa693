// Decides, from one process's steps, when it takes kernel times.
//
// CUPTI makes each launch dearer, and most of that stays when it is switched off. The mode `auto` therefore
// asks only where the GPU is behind the host for nearly all of its launches, which hides the cost, or where
// they are too few to matter. It asks for a few steps at a time, and never again once steps have become
// slower for it. Steps are judged in groups, and each full group may move the policy to its next stage.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/base/phases.h"
#include "collector/base/settings.h"
#include "collector/live/gpu/timing_plan.h"
#include "collector/timeline/step_aggregate.h"
#include "proto/records.pb.h"
#include "proto/shared_memory.h"

namespace stallwatch {

class KernelTimePolicy {
 public:
  explicit KernelTimePolicy(GpuTimingMode mode) : mode_(mode) {}

  void AddStep(uint64_t end_ns, const pb::Step& step);
  void AddTiming(uint64_t time_ns, const pb::GpuTiming& timing);
  void AddGpuStep(const pb::GpuStep& step);
  void AddGpuState(const pb::GpuState& state);
  // CUPTI has been seen to fill a GPU's memory while it traced the replays of a graph. After this call,
  // `always` therefore takes windows too, whatever they cost.
  void NoteGraphs();
  // Notes that a sample found a thread in a launch, where it waits when the GPU's queue is full.
  void AddLaunchSample(uint64_t weight_ns) { group_.in_launch_ns += weight_ns; }

  // After this call, windows begin when the plan says so.
  void KeepStepWithPeers(TimingPlan& plan, uint32_t process);

  KernelTimes wanted() const;
  // Returns why a job that uses a GPU has no kernel times, or no more. Returns "" if it has them, or if the
  // shim has said why.
  std::string BlindSpot(bool has_captured, bool has_ended) const;

 private:
  enum class Stage {
    kWaiting,     // No times are taken, until a group shows that their cost would be hidden.
    kTiming,      // A window is open, for one group.
    kChecking,    // The window has closed, and the next group shows whether it left a lasting cost.
    kOverBudget,  // Steps became slower, so no times are taken again.
    kLossy,       // CUPTI has lost records in several windows in a row, so no times are taken again.
    kGone,        // The shim has given CUPTI up.
  };

  // These steps are steady, and follow one another.
  struct StepGroup {
    bool Has(size_t steps, uint64_t min_ns) const;
    uint64_t MedianNs() const;
    bool IsSlowerThan(uint64_t usual_ns, double budget) const;
    uint64_t WaitedNs() const;
    bool HidesCost() const;
    bool LaunchesLittle() const;

    std::vector<uint64_t> durations_ns;
    uint64_t total_ns = 0;
    uint64_t waited_ns = 0;
    uint64_t in_launch_ns = 0;
    uint64_t queued_ns = 0;  // Marks show that the GPU worked this long on phases that the host had finished.
    PhaseTimes launches{};
    uint64_t round_trips = 0;
    MarkedTimes marks;
  };

  bool BeginsWithPeers(const pb::Step& step);
  bool KeepsGpuFed(const StepGroup& group) const;
  void Judge(uint64_t now_ns, const StepGroup& group);
  void BeginWindow(uint64_t usual_ns);

  bool TakesWindows() const {
    return mode_ == GpuTimingMode::kAuto || (mode_ == GpuTimingMode::kAlways && has_graphs_);
  }

  GpuTimingMode mode_;
  bool has_graphs_ = false;
  uint64_t trained_ns_ = 0;
  // The host is taken to be more than a step ahead of its GPU until this step. Its own times then say
  // nothing.
  uint64_t ahead_until_step_ = 0;
  // These are the latest evidence of the GPU's idle time: NVML's, and the most that a mean step has by its
  // marks.
  std::optional<double> idle_share_;
  std::optional<PhaseTimes> idle_in_step_ns_;
  bool has_lost_records_ = false;
  bool window_has_lost_ = false;
  int lossy_windows_in_a_row_ = 0;
  uint64_t churned_windows_ = 0;
  Stage stage_ = Stage::kWaiting;
  StepGroup group_;
  // The shim last switched timing on or off at this time. A step that began earlier belongs in no group.
  uint64_t switched_ns_ = 0;
  // The following describe the latest window: the median step before it, its end and its length.
  uint64_t before_ns_ = 0;
  uint64_t timed_until_ns_ = 0;
  uint64_t window_ns_ = 0;
  bool has_changed_ = false;  // The latest group's steps differed much from those before that window.

  // The following serve a rank that has peers.
  TimingPlan* plan_ = nullptr;
  uint32_t process_ = 0;
  bool has_launched_ = false;
  uint64_t steps_ = 0;
  uint64_t period_steps_ = 0;  // The rank proposes this period to the plan.
  uint64_t usual_ns_ = 0;      // This was the median step when it made that proposal.
};

}  // namespace stallwatch
