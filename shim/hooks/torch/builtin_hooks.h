// Hooks the builtins of torch._C through which a training loop passes: backward, module calls, gradient
// scalers and compiled code. Each hook calls the real function with its arguments untouched, and must not ask
// Python anything while that function's exception is pending. Setting the hooks needs the GIL.
#pragma once

namespace stallwatch::shim {

// Returns whether the hook is set. It is set without a session too, to say why there is none once the process
// trains.
bool HookBackward();

// Sets all other hooks in builtins. Needs a session.
void HookOtherBuiltins();

}  // namespace stallwatch::shim
