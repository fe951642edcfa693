// Hooks in torch._C's builtins. Setting them needs the GIL.
#pragma once

namespace stallwatch::shim {

// Returns the name of what is missing, or null. Without this hook there is nothing to watch.
const char* HookBackward();

// Needs a session. Each one that is missing becomes a blind spot.
void HookOtherBuiltins();

}  // namespace stallwatch::shim
