// Times Python's garbage collections as waits, through a builtin that is added to `gc.callbacks`.
#pragma once

namespace stallwatch::shim {

// Returns whether collections are watched, and is safe to call again. It needs the GIL, and the job must have
// imported `gc`, since importing it from here would run the job's import hooks.
bool WatchGarbageCollector();

}  // namespace stallwatch::shim
