// How busy a rank's GPU is, from kernel times where there are any, and else from how long the host waits.
#pragma once

#include <cstdint>
#include <string>

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// The latest kernel times, unless the job has changed since. No steps if there are none.
GpuTotals CurrentTimes(const RankView& view);

// How many times longer everything on the host takes because its thread waits for a core.
double HostSlowness(const StepAggregate& window);

// What `calls` synchronisations take on an idle GPU, at most.
uint64_t RoundTripsNs(const StepAggregate& window, uint64_t calls);

// The time in which the host waited for the GPU's work: in a synchronisation, or in a launch to a full queue.
uint64_t WaitedNs(const StepAggregate& window);
// The part of that in launches, which wait when the GPU's queue is full.
uint64_t WaitedInLaunchesNs(const StepAggregate& window);

// The part of the window in which the GPU worked. Without kernel times, the part that is certain.
uint64_t BusyNs(const RankView& view);

// "a, b (3 times), c": the last few different ones, oldest first.
std::string DescribeLastKernels(const Timeline& timeline,
                                const google::protobuf::RepeatedField<uint32_t>& kernels);

}  // namespace stallwatch
