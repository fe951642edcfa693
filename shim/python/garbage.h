#pragma once

namespace stallwatch::shim {

// Times Python's garbage collections as waits, by a builtin in `gc.callbacks`. Needs the GIL.
bool WatchGarbageCollector();

}  // namespace stallwatch::shim
