#pragma once

namespace stallwatch::shim {

// A timed condition wait called from the interpreter's own code is a wait for the GIL.
void RecogniseGilWaits(const void* interpreter_function);

}  // namespace stallwatch::shim
