// Tells models from other modules, in a process that has not trained.
//
// A model is a module that has weights and that no other module calls. That leaves out transforms and losses.
// These functions need the GIL, and `module` must be the one that is being called.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

bool IsModel(uint64_t module);

// This is quicker, but a module that was first called by another stays no model.
bool IsKnownAsModel(uint64_t module);

// Returns how many calls of modules the thread is in.
int64_t CountOpenCalls();

}  // namespace stallwatch::shim
