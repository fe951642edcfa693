// Says what NVML's utilisation adds to the other sources of a GPU's load.
#pragma once

#include <optional>

#include "collector/timeline/gpu_load.h"

namespace stallwatch {

// Returns the mean of the steps' `readings` as a share, or nothing if there are none.
std::optional<double> Utilisation(const StepAggregate& steps, const GpuReadings& readings);

// Returns the same for training alone, or nothing if it cannot be told from validation's.
std::optional<double> UtilisationOfTraining(const StepAggregate& steps);

// Completes a load from marks with the work that the GPU did while the host was still launching. Without
// readings that have seen training, that time is unsure.
void AddUtilisation(GpuLoad& load, const Rank& rank, const StepAggregate& steps,
                    std::optional<double> busy_in_training);

// Returns false if NVML shows the GPU far less busy in the steps than the load from kernel times does.
bool AgreeWithNvml(const GpuLoad& timed, const Rank& rank, const StepAggregate& steps);

}  // namespace stallwatch
