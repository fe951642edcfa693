// Sums the operators and autograd nodes of a profile by their code, their arguments and the call that they
// are in, in memory of a fixed size. pb.Work.Call says what is kept.
//
// Each thread has a stack of its open calls. PyTorch's operators nest deeply, so only a few kinds of inner
// operator enter that stack, and the time of all others stays with the call around them.
#pragma once

#include <cstdint>
#include <span>

#include "shim/events/work_records.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/node_origins.h"

namespace stallwatch::shim {

// The caller must hold the ProfileLock. `number` tells this profile's launches from those of earlier ones.
void ClearCallTree(uint32_t number);

// The following take the lock themselves, and are for threads that have a slot.

// Returns whether the calling thread's innermost open call is an operator.
bool IsInOperator();
// Returns whether any of its open calls is an autograd node.
bool IsInNode();
// Begins a call that is not inside an operator.
void BeginCall(const RecordFunction& function, const char* name, wire::WorkCallKind kind,
               const CodePlace& place);
// Begins an operator that is inside another, if it is of a kind that is kept.
void BeginInnerOperator(const RecordFunction& function, const char* name);
// Returns whether the call was an operator that BeginCall began.
bool EndCall(const RecordFunction& function);

// Returns the id of the call to which a launch belongs, as GpuWork.Item has it. A launch outside any call
// gets one at `place`.
uint32_t CallOfLaunch(const CodePlace& place);

// Sets the record's calls, and the fields that follow from them. The profile must have stopped.
void AddCallTree(WorkRecord& work);

}  // namespace stallwatch::shim
