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

// Hooks `tensor.data`, through which a weight can be written without a trace in its version. Needs the GIL.
void HookTensorData();

// Is called before each backward pass of a job that has an optimizer. Returns one of the kWeights flags, or 0
// if it has compared nothing. `root` may be null. Needs the GIL.
uint32_t WatchWeights(PyObject* root, uint64_t now_ns);

// Notes that an optimizer or a gradient scaler has run. Any thread may call this.
void NoteUpdate();

}  // namespace stallwatch::shim
