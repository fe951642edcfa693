// Counts the launches of the kernels that `torch.compile` generates.
//
// Inductor's launchers find the driver's function by `dlsym`, so there is no symbol to wrap. They are C
// functions that Python calls, and are swapped like other builtins.
#pragma once

namespace stallwatch::shim {

// Needs the GIL. Does nothing where PyTorch lacks these launchers, as it does before 2.8 and without CUDA.
void HookInductorLaunchers();

}  // namespace stallwatch::shim
