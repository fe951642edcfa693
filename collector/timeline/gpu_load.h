// Says what a rank's GPU did during some steady steps: for which phase it worked, and in which it idled.
//
// There are four sources, and the best one that describes those steps is used.
//
//   Kernel times   are exact, but are taken for a few steps now and then, or never.
//   Marks          give each phase's time on the GPU's clock, and the part of it that was certainly busy.
//                  While the host was still launching a phase, the GPU may have worked too. The host's
//                  waits and NVML's utilisation say how much.
//   Utilisation    alone says how busy the GPU was, but not for which phase.
//   The host's waits for the GPU are a lower bound on its busy time, and prove no idleness.
#pragma once

#include <algorithm>
#include <cstdint>

#include "collector/timeline/rank.h"

namespace stallwatch {

// Over the phases that train, all times add up to the steps' TrainingNs.
struct GpuLoad {
  enum Source { kWaits, kUtilisation, kMarks, kKernelTimes };

  // Whether the GPU's work is divided by the phase that launched it, and not by where the host waited.
  bool HasPhases() const { return source >= kMarks; }
  uint64_t BusyNs() const {
    return TrainingTotal(math_ns) + TrainingTotal(copy_ns) + TrainingTotal(shared_ns);
  }
  uint64_t IdleNs() const { return TrainingTotal(idle_ns); }
  PhaseTimes ByPhase() const;
  double ShareOf(uint64_t ns) const { return Share(ns, TrainingTotal(ByPhase())); }
  // As for NVML, a collective counts as busy here, and a copy does not.
  double BusyShare() const { return ShareOf(BusyNs() - TrainingTotal(copy_ns) + TrainingTotal(comm_ns)); }

  Source source = kWaits;
  bool may_miss_work = false;  // Small kernels may have run in what counts as idle time.
  PhaseTimes math_ns{};
  PhaseTimes copy_ns{};    // between host and GPU, with no kernel beside it
  PhaseTimes comm_ns{};    // with no computing beside it
  PhaseTimes shared_ns{};  // by math and collectives, which could not be told apart
  PhaseTimes idle_ns{};    // by the phase that the host was in
  PhaseTimes unsure_ns{};  // either busy or idle
};

// Moves up to `ns` from one of a load's times to another.
inline void MoveTime(uint64_t ns, uint64_t& from_ns, uint64_t& to_ns) {
  ns = std::min(ns, from_ns);
  from_ns -= ns;
  to_ns += ns;
}

// The rank must use a GPU.
GpuLoad MeasureGpuLoad(const Rank& rank, const StepAggregate& steps);

// Returns whether the steps are replays of a CUDA graph, within which no phase can be seen.
bool ReplaysWholeSteps(const StepAggregate& steps, const GpuLoad& load);

// Returns the steps' time by phase, on whatever sets their pace. Where a GPU's phases are unknown, it has the
// host's.
PhaseTimes PacedPhases(const Rank& rank, const StepAggregate& steps);

// Returns the part of the window in which the GPU is known to have computed.
uint64_t BusyNs(const Rank& rank);

// Returns the part of `host_ns`, spent in `phase`, that is not hidden behind work on the GPU.
uint64_t ExposedNs(const Rank& rank, const StepAggregate& steps, pb::Phase phase, uint64_t host_ns);
// Does the same for time that may fall in any phase.
uint64_t ExposedNs(const Rank& rank, const StepAggregate& steps, uint64_t host_ns);

}  // namespace stallwatch
