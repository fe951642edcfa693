// NCCL's groups: calls gather on their thread, and launch together when the outermost group ends.
#pragma once

#include "nccl/transfer.h"

namespace fake_gpu {

void BeginGroup();
ncclResult_t EndGroup();

// Outside a group, each of these is a group of one.
ncclResult_t Issue(const Transfer& transfer);
ncclResult_t AwaitAtGroupEnd(ncclComm& comm);

}  // namespace fake_gpu
