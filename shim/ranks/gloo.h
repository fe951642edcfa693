#pragma once

#include "proto/wire.h"

namespace stallwatch::shim {

// Python's own locks are semaphores, so a thread that waits on a condition while Gloo is at work waits for
// Gloo.
wire::WaitKind ConditionWaitKind();

}  // namespace stallwatch::shim
