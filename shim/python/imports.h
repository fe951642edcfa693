// Remembers import attempts with their lines, to name those that failed unseen inside a `try`. The audit hook
// tells only of attempts, so an import counts as failed if its module is later missing from sys.modules.
#pragma once

#include "shim/python/api.h"

namespace stallwatch::shim {

// Remembers an attempt to import `module`, with the line that is running. Needs the GIL.
void RememberImport(Object module);

// Writes the attempts since the last call whose module is not in sys.modules. Needs the GIL.
void RecordFailedImports();

}  // namespace stallwatch::shim
