// Remembers import attempts with their lines, to name those that failed unseen inside a `try`.
#pragma once

#include "shim/python/api.h"

// Null unless the program is CPython or links to it.
extern "C" [[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();

namespace stallwatch::shim {

extern constinit bool watching_imports;

// Needs an initialised interpreter, but no GIL.
void WatchImports();

// A hook added before CPython has chosen its allocator is freed by the wrong one, which aborts at exit under
// `-X dev`. So it is added at the first file opened afterwards, before any module is read from disk.
inline void WatchImportsOncePythonRuns() {
  if (&Py_IsInitialized != nullptr && !watching_imports && Py_IsInitialized() != 0) WatchImports();
}

// Writes the attempts since the last call whose module is not in sys.modules. Needs the GIL.
void RecordFailedImports();

}  // namespace stallwatch::shim
