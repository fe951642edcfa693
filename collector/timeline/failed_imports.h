// Connects an uncaught exception to an import that failed earlier.
//
// A script that wraps an import in `try` meets the failure only when it uses the name, as a NameError or as
// an error about None. The traceback does not mention the import, so the summary points it out.
#pragma once

#include "collector/timeline/timeline.h"

namespace stallwatch {

// Returns the failed import that may have caused the rank's exception, or null. The rank must have one.
const pb::FailedImport* ImportBehind(const Timeline& timeline, const Rank& rank);

}  // namespace stallwatch
