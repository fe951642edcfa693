// Sees NCCL calls start and end without a CUDA call of our own. PyTorch records an event on the stream after
// each call, often one before it too, and its watchdog asks for their state.
#pragma once

#include "shim/events/group_records.h"

namespace stallwatch::shim {

void NoteNcclLaunch(Ticket ticket, const void* stream);

// For CUDA's wrappers, after a call that did not fail.
void NoteEventRecord(const void* event, const void* stream);
void NoteEventState(const void* event, bool reached);

}  // namespace stallwatch::shim
