// Gives a short stack to an operator of a profiled step, and to a block of memory.
//
// A large model calls its operators from thousands of different stacks, each some fifty frames deep. Defining
// them all within one step would overflow the ring. The collector needs only a few of the frames: the
// innermost, the first ones outside PyTorch, and the first one outside any installed package.
#pragma once

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Only the stepping thread may call these.
uint64_t CaptureOperatorStack(const Recording& recording);
// Makes the next captures define their stacks again, since the collector forgets those that rest for long.
void ForgetOperatorStacks();

// This also keeps the outermost module call and the line that makes it. Any thread may call it.
uint64_t CaptureStackOfBlock(const Recording& recording);

}  // namespace stallwatch::shim
