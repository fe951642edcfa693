// NCCL's groups. Calls gather on their thread, and are launched together when the outermost group ends, as
// one kernel for each communicator and stream. A watcher therefore cannot count on one kernel for each call.
#pragma once

#include "nccl/transfer.h"

namespace fake_gpu {

void BeginGroup();
ncclResult_t EndGroup();

// Outside a group, each of these is a group of one.
ncclResult_t Issue(const Transfer& transfer);
ncclResult_t AwaitAtGroupEnd(ncclComm& comm);

}  // namespace fake_gpu
