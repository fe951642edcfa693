// Measures where the time of a rank's steps goes. These functions only measure; whether a figure deserves a
// finding is decided in diagnose/support/cost.h.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/timeline/rank.h"

namespace stallwatch {

// Returns the rank's steady steps, or all of its steps if the run was too short to have a steady one.
const StepAggregate& TypicalSteps(const Rank& rank);

inline constexpr uint64_t kMinTimeToJudge = 2 * kSecond;

// Returns whether the aggregate has enough steps and enough time to show what is usual for the job.
bool IsLongEnough(const StepAggregate& aggregate);

// Returns a phase's time without its waits for the GPU, for other ranks and for the garbage collector.
// Those waits have findings of their own.
uint64_t OwnNs(const StepAggregate& aggregate, pb::Phase phase);

// Returns the time for which the stepping thread waited for other ranks. A rank that belongs to a process
// group cannot tell that from waiting for its GPU, so those waits are included.
uint64_t PeerWaitNs(const Rank& rank, const StepAggregate& aggregate);

// Returns by how much the two worst steps (the worst one, of fewer than ten) exceed the mean of the others.
// Detectors discount this time, so that a single checkpoint or bad batch is not taken for a lasting slowness.
uint64_t OutlierNs(const StepAggregate& aggregate, uint64_t total_ns, const Peaks& peaks);
uint64_t OutlierNs(const StepAggregate& aggregate, pb::Phase phase);

// Returns how many backward passes a profile of one of these steps covers.
uint32_t PassesToProfile(const StepAggregate& steps);
uint32_t PassesToProfile(double passes_in_step);

// Returns how many a profile of their work covers. That is a whole number of steps where one can be found, so
// that the passes that only some steps have count as they should.
uint32_t PassesToProfileForWork(double passes_in_step);

// Returns the time that the rank has validated for since its start-up.
uint64_t HostValidationNs(const Rank& rank);

// Returns the same without the time in which the GPU still worked on the steps before.
uint64_t ValidationNs(const Rank& rank);

// Returns nothing if the loader's length is unknown.
std::optional<double> StepsInEpoch(const Rank& rank, const StepAggregate& aggregate);

// Estimates an epoch's time, with its share of validation, if steps were `speedup` times faster than the
// aggregate's. Returns nothing if the loader's length is unknown.
std::optional<double> EpochSeconds(const Rank& rank, const StepAggregate& aggregate, double speedup = 1);

}  // namespace stallwatch
