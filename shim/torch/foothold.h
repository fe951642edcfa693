#pragma once

namespace stallwatch::shim {

// Starts the session and sets the hooks, once. Needs the GIL, and torch._C imported.
void StartWatchingTorch();

}  // namespace stallwatch::shim
