// The one thing that the wrappers of libc's waits must be told from outside.
#pragma once

namespace stallwatch::shim {

// Notes which library holds the interpreter, given any of its functions. A timed condition wait that is
// called from there is a wait for the GIL.
void RecogniseGilWaits(const void* interpreter_function);

}  // namespace stallwatch::shim
