// Profiles a step when the collector asks: times its operators and autograd nodes, and gives each its line.
//
// A callback takes the stack and the module of each outermost operator that Python calls. PyTorch numbers
// autograd nodes as it makes them, so that callback also notes which code made which numbers. During
// backward, a callback on nodes looks each number up. That slows a step of tiny operators by some 60%.
//
// A profile runs from the end of one backward pass to the end of another. For validation and inference, which
// have none, it runs from one call of the model to the next. It gives two records: a NodeProfile of its first
// passes (line_profile.h), and a Work record of them all (call_tree.h).
#pragma once

#include "shim/events/launch_origin.h"

namespace stallwatch::shim {

// These are called around each outermost backward pass.
void ProfileBeforeBackward();
void ProfileAfterBackward(bool creates_graph);

// This is called on the stepping thread, at each module call that makes a boundary.
void ProfileAtModelCall();
// A thread that ends calls this, since it has no next call to end its profile.
void FinishProfileOfCall();

// Returns what the calling thread's GPU work belongs to, which is nothing outside a profiled step. In
// backward, the stack is the one that made the running node.
LaunchOrigin OriginOfLaunch();

}  // namespace stallwatch::shim
