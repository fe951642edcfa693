// Sees PyTorch's profiler scopes begin and end, in one of two ways.
//
// A RecordFunction callback works on every version, but costs several microseconds a step. So the two
// builtins behind Python's `record_function` are swapped, and take over once the callback has found that
// every scope passes through them.
#pragma once

namespace stallwatch::shim {

// For the calling thread.
void WatchScopes();

// While any callback is registered, PyTorch rebuilds a cache for every autograd node, so scopes are not
// watched during backward. These need the GIL.
void BeforeBackwardPauseScopes();
void AfterBackwardResumeScopes(bool has_raised);

// Ends the scopes whose `with` an exception, such as Ctrl-C, cut short. Needs the GIL.
void EndAbandonedScopes();

// The child leaks what was open, since it may lack the GIL here.
void ResetScopesAfterFork();

}  // namespace stallwatch::shim
