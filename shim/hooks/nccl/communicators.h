// Follows NCCL's communicators from their making to their end.
#pragma once

#include <nccl.h>

#include <cstdint>

namespace stallwatch::shim {

// For a communicator that is about to be used, and so must be ready. Returns its size, or 0 if it is unknown.
uint32_t PrepareCommunicator(ncclComm_t communicator);

// The outermost ncclGroupEnd has returned this.
void EndJoinsOfThread(ncclResult_t result);

}  // namespace stallwatch::shim
