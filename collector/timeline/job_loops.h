// Tells which of the job's loops a wait is part of, by comparing its stack with earlier ones.
//
// These two loops wait at the same line, but only the first may do so for ever:
//
//   for task in iter(queue.get, None):       optimizer = SGD(...)
//       optimizer = SGD(...)                 for batch in iter(queue.get, None):
//       train(optimizer, task)                   train(optimizer, batch)
//
// Two stacks have their outer frames in common, and part in one function, at two of its lines. The order of
// those lines, and the loops around them, show whether the job goes round from one to the other. Where the
// source cannot be read there are no loops to go by, and the order alone has to do.
#pragma once

#include <cstdint>

#include "collector/timeline/stacks.h"
#include "proto/records.pb.h"

namespace stallwatch {

// Whether the loop that waits at `stack` makes a new optimizer or model each time round, at `setup_stack`.
bool WaitsForNextTask(const Stacks& stacks, uint64_t stack, uint64_t setup_stack);

// Whether the wait at `stack` comes later in the source than the making of the optimizer or model at
// `setup_stack`, within the function that leads to both.
bool WaitsBelowSetup(const Stacks& stacks, uint64_t stack, uint64_t setup_stack);

// Whether `stack` is inside a loop that also calls the model, at `training_stack`.
bool WaitsInTrainingLoop(const Stacks& stacks, uint64_t stack, uint64_t training_stack);

// Whether the job has gone on from `training_stack` to `stack`, and no loop leads back.
bool HasLeftTrainingLoop(const Stacks& stacks, uint64_t stack, uint64_t training_stack);

// Whether `stack` is in a loop of the job's that goes on for as long as there is input, as a server's does.
bool WaitsInEndlessLoop(const Stacks& stacks, uint64_t stack);

// The line at which a coroutine of the user's awaits something in the middle of its training loop, or null.
const pb::Frame* AwaitInTrainingLoop(const Stacks& stacks, const pb::Pulse& pulse);

// Whether `stack` is inside the innermost of the user's functions that `training_stack` has.
bool IsInTrainingFunction(const Stacks& stacks, uint64_t stack, uint64_t training_stack);

}  // namespace stallwatch
