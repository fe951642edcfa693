// Reads switches and gauges inside PyTorch, by its builtins alone. All of these need the GIL.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// To learn the line that turns it on.
void HookAnomalyMode();

// At the start of a backward pass. Does its work twice a second, and writes only what has changed.
void RecordStatusNowAndThen(uint64_t now_ns);

bool GpusAreHiddenOnPurpose();

}  // namespace stallwatch::shim
