// Answers questions about a rank's GPU that need only its latest kernel times, or only the waits of its host.
// gpu_load.h combines these with the other sources.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/timeline/rank.h"

namespace stallwatch {

// Returns the most by which any phase's share of the training time differs between the two.
double ChangeOfSplit(const PhaseTimes& before_ns, const PhaseTimes& after_ns);

// Returns in which phases the timed steps waited for communication. Kernel times have only the sum, so it
// goes to the phases that are longer in the marks of `steps`, and without marks to backward.
PhaseTimes CommByPhase(const GpuTotals& gpu, const StepAggregate& steps);

// Returns the latest kernel times. The result has no steps if there are none, or if the job's pace or the
// split of its marks has changed much since they were taken.
GpuTotals CurrentTimes(const Rank& rank);

// Returns how many times longer everything on the host takes because its thread waits for a core.
double HostSlowness(const StepAggregate& window);

// Returns the most that `calls` synchronisations take on an idle GPU.
uint64_t RoundTripsNs(const StepAggregate& window, uint64_t calls);

// Returns the share of the phase's time in launches for which they waited for room in the GPU's queue.
double BlockedShareOfLaunches(const StepAggregate& window, pb::Phase phase);

// Returns the time for which the host waited for the GPU's work in each phase, in synchronisations and in
// launches. What those calls cost even on an idle GPU is taken off.
PhaseTimes WaitsForGpu(const StepAggregate& window);

// Returns the sum of those waits over the phases that train.
uint64_t WaitedForGpuNs(const StepAggregate& window);

// Returns the time for which the host waited in launches, which block when the GPU's queue is full.
uint64_t WaitedInLaunchesNs(const StepAggregate& window);

// Returns how long the GPU may need for the steps that the host has queued, or nothing if no step has been
// timed yet.
std::optional<uint64_t> QueuedStepsNs(const Rank& rank);

}  // namespace stallwatch
