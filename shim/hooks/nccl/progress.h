// Sees NCCL calls start and end on the GPU, without any CUDA call by the shim. PyTorch records an event on
// the stream after each call, and often one before it too, and its watchdog asks for their state. So the shim
// ties those events to the call, and reads the answers that the watchdog gets.
#pragma once

#include "shim/events/group_records.h"

namespace stallwatch::shim {

void NoteNcclLaunch(Ticket ticket, const void* stream);

// These two follow the job's calls of cudaEventRecord and cudaEventQuery that did not fail.
void NoteEventRecord(const void* event, const void* stream);
void NoteEventState(const void* event, bool reached);

}  // namespace stallwatch::shim
