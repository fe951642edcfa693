// Hooks in torch._C's builtins. Setting them needs the GIL.
#pragma once

namespace stallwatch::shim {

// Works without a session too, to say why there is none once the process trains. Returns whether it is set.
bool HookBackward();

// Needs a session.
void HookOtherBuiltins();

}  // namespace stallwatch::shim
