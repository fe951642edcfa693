// Turns the profiler scopes that PyTorch opens around DataLoader, Optimizer.step and zero_grad into
// boundaries.
//
// The scopes are seen through a RecordFunction callback on each thread that trains. PyTorch also ends a scope
// when it frees its handle, so a `with` that Ctrl-C cuts short leaves none open.
#pragma once

namespace stallwatch::shim {

// Adds the callback for the calling thread, unless it has one.
void WatchScopes();

// Removes the calling thread's callback for a backward pass. While any callback is registered, PyTorch
// rebuilds a cache for every autograd node.
void PauseScopes();

// A thread that only calls the optimizer has no backward pass at which to get the callback. This gives it one
// if it is inside `Optimizer.step`, and records that first update, whose scope has opened unseen.
void WatchScopesIfUpdating();

// Whether the job has made an optimizer, so that backward passes without an update are accumulation.
// Needs the GIL.
bool HasOptimizer();

}  // namespace stallwatch::shim
