// Tells models from other modules, and new models from known ones, in a process that has not trained.
//
// A model is a module that has weights and that no other module calls. That leaves out transforms and losses.
// All of these functions need the GIL, and `module` must be the one that is being called.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

bool IsModel(uint64_t module);

// Notes that the stepping thread calls this model. Returns whether it does so for the first time.
bool NoteModel(uint64_t module);

// A model that is made from now on may get the address of one that has gone, so all count as new again.
void ForgetModels();

}  // namespace stallwatch::shim
