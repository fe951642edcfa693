// Reads switches and gauges inside PyTorch, by its builtins alone. All of these need the GIL.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// Hooks the switch for anomaly detection, to learn the line that turns it on.
void HookAnomalyMode();

// Looks twice a second at most, and writes only what has changed. It is called at the start of each backward
// pass or, in a job without any, at each call of its model.
void RecordStatusNowAndThen(uint64_t now_ns);

bool GpusAreHiddenOnPurpose();

}  // namespace stallwatch::shim
