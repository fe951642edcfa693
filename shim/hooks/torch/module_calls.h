// Marks the start of each forward pass, and samples where the stepping thread calls its model with gradients.
//
// A loop that skips every update looks like validation without `no_grad`, unless it is known to call the
// model from the very place from which it trained. Such a loop may pass no boundary at all, so the samples
// carry a count of calls.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// Runs for every module call on any thread, and so does little after a forward pass's first. Takes the
// address of the hook's own frame. Needs the GIL.
void NoteModuleCall(uintptr_t stack_address);

// Does the same for a call that needs only to be counted, as nearly every call of a large model does. Returns
// false for any other, which the caller must pass to NoteModuleCall.
bool CountInnerCall(uintptr_t stack_address);

// A compiled function is being entered. Where it stands for the model of a job that has not trained, this
// returns the flags for its boundary. Needs the GIL.
uint32_t NoteCompiledCall();

}  // namespace stallwatch::shim
