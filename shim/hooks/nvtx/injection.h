// Records the job's own NVTX ranges. NVTX is all in headers, so there is no symbol to wrap: each library that
// uses it loads the tool that a variable names.
#pragma once

namespace stallwatch::shim {

// Names this library in that variable. If the variable names another tool, that tool is shown the phases
// instead. Needs a session.
void WatchNvtx();

}  // namespace stallwatch::shim
