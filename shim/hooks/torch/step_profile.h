// Profiles a step when the collector asks: times its operators and autograd nodes, and gives each its line.
//
// A callback times each outermost operator that Python calls, and takes its stack. PyTorch numbers autograd
// nodes as it makes them, so that callback also notes which stack made which numbers. During backward, a
// callback on nodes times each, and looks its number up. That slows a step by about a third.
//
// A profile runs from the end of one backward pass to the end of another. For validation and inference, which
// have none, it runs from one call of the model to the next.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// These are called around each outermost backward pass.
void ProfileBeforeBackward();
void ProfileAfterBackward();

// This is called on the stepping thread, at each module call that makes a boundary.
void ProfileAtModelCall();
// A thread that ends calls this, since it has no next call to end its profile.
void FinishProfileOfCall();

// Returns the stack to which the calling thread's GPU work belongs, or 0 outside a profiled step. In
// backward, that is the stack that made the running node.
uint64_t StackOfLaunch();

}  // namespace stallwatch::shim
