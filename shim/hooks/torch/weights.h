// Learns whether the weights change while no optimizer runs.
//
// Backward passes without an optimizer's update may be gradient accumulation, an attack during validation, a
// guard that skips every update, or training with a hand-written update such as `p -= lr * p.grad`. Only the
// weights tell these apart. So once there have been more such passes in a row than is usual for the job, the
// shim finds some weights in the autograd graph, and compares them from one look to the next. A loop with a
// steady optimizer is never looked at.
#pragma once

#include <cstdint>

#include "shim/python/api.h"

namespace stallwatch::shim {

// Needs the GIL.
void HookTensorData();

// Before each backward pass of a job that has an optimizer. Returns one of the kWeights flags, or 0 if it has
// compared nothing. `root` may be null. Needs the GIL.
uint32_t WatchWeights(PyObject* root, uint64_t now_ns);

// For an optimizer or a gradient scaler, on any thread.
void NoteUpdate();

}  // namespace stallwatch::shim
