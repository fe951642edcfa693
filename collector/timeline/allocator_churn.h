// Says how often a rank's steady steps give GPU memory back to the driver.
#pragma once

#include "collector/timeline/rank.h"

namespace stallwatch {

// A free in every fifth step is part of the loop. Rarer ones, as at the end of an epoch, are not.
constexpr double kMinFreesOfLoop = 0.2;

// Returns what one of the allocator's totals has gained in a mean one of the steps.
double GainInStep(const Rank& rank, const StepAggregate& steps, uint64_t AllocatorPoint::* total);

// Whether calls of cudaFree are part of the loop.
bool CallsCudaFree(const StepAggregate& steps);

// Whether the loop gives back expandable segments, which are unmapped without a call of cudaFree.
bool UnmapsSegments(const Rank& rank, const StepAggregate& steps);

// Returns how often a mean step frees memory in either way.
double FreesInStep(const Rank& rank, const StepAggregate& steps);

// Estimates the GPU's time for clearing the memory that the steps free with cudaFree and allocate again.
uint64_t ClearingNs(const StepAggregate& steps);

}  // namespace stallwatch
