// Says how far a CUDA error mattered to the job.
#pragma once

#include "collector/timeline/timeline.h"

namespace stallwatch {

// Returns whether the job has failed, with no whole step since this error.
inline bool HasEndedOf(const Rank& rank, const TimedCudaError& failure) {
  // A step that was under way when the job ended may have been counted since.
  return (rank.exception || (rank.exit && (!rank.exit->clean() || rank.exit->status() != 0))) &&
         failure.step + 1 >= rank.current_step();
}

// A job may ask for the text of an error that it has never had.
inline bool HasHappened(const Rank& rank, const TimedCudaError& failure) {
  return !IsOnlyDescribed(failure.error) || HasEndedOf(rank, failure);
}

}  // namespace stallwatch
