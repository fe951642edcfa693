#pragma once

namespace stallwatch::shim {

// Times Python's garbage collections as waits, by a builtin in `gc.callbacks`. Needs the GIL, and `gc`
// imported, as it is once PyTorch is: importing it from here would run the job's import hooks. Safe to call
// again.
bool WatchGarbageCollector();

}  // namespace stallwatch::shim
