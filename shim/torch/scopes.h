// Sees the scopes that PyTorch opens for profilers around DataLoader, Optimizer.step and zero_grad.
#pragma once

namespace stallwatch::shim {

// Both are for the calling thread. While any callback is registered, PyTorch rebuilds a cache for every
// autograd node, so the backward hook stops watching for its duration.
void WatchScopes();
void StopWatchingScopes();

// Whether the job has made an optimizer, so that backward passes without an update are accumulation.
// Needs the GIL.
bool HasOptimizer();

}  // namespace stallwatch::shim
