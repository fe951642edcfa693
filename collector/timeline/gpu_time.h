// Estimates how busy a rank's GPU is.
//
// Kernel times give the answer, but they are taken only now and then. Without them, the time that the host
// waits for the GPU is a lower bound, once the cost that those calls have even on an idle GPU is taken off.
#pragma once

#include <cstdint>

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// Returns the latest kernel times. The result has no steps if there are none, or if the job's pace has
// changed since they were taken.
GpuTotals CurrentTimes(const RankView& view);

// Returns how many times longer everything on the host takes because its thread waits for a core.
double HostSlowness(const StepAggregate& window);

// Returns the most that `calls` synchronisations take on an idle GPU.
uint64_t RoundTripsNs(const StepAggregate& window, uint64_t calls);

// Returns the time for which the host waited for the GPU's work, in synchronisations and in launches.
uint64_t WaitedForGpuNs(const StepAggregate& window);
// Returns the time for which the host waited in launches, which block when the GPU's queue is full.
uint64_t WaitedInLaunchesNs(const StepAggregate& window);

// Returns the part of the window in which the GPU worked. Without kernel times, it returns the part that is
// certain.
uint64_t BusyNs(const RankView& view);

}  // namespace stallwatch
