// Follows NCCL's communicators from their making to their end.
#pragma once

#include <nccl.h>

#include <cstdint>

namespace stallwatch::shim {

// Registers a communicator that is about to be used, and so must be ready, if it is not known yet. Returns
// its size, or 0 if that is unknown.
uint32_t PrepareCommunicator(ncclComm_t communicator);

// Ends the joins that the calling thread has collected, given the result of its outermost ncclGroupEnd.
void EndJoinsOfThread(ncclResult_t result);

}  // namespace stallwatch::shim
