// Remembers import attempts with their lines, to name those that failed unseen inside a `try`.
#pragma once

#include "shim/python/api.h"

namespace stallwatch::shim {

// With the line that is running. Needs the GIL.
void RememberImport(Object module);

// Writes the attempts since the last call whose module is not in sys.modules. Needs the GIL.
void RecordFailedImports();

}  // namespace stallwatch::shim
