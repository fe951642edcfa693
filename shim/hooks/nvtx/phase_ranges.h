// Shows the phases in Nsight, as NVTX ranges in the domain "stallwatch".
//
// These ranges are the one thing that the shim labels by itself. NVTX wants a range's name when the range
// begins, in the job's own process, while the collector knows a phase only later and elsewhere. The names are
// therefore guesses from the boundaries so far: a teacher that runs without gradients shows as "eval", where
// a report says "forward". Nothing else may use them.
#pragma once

#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

void ShowPhasesToNvtxTool();

// The stepping thread calls this at each boundary. It does nothing before ShowPhasesToNvtxTool.
void ShowPhaseInNsight(wire::Event event, uint32_t flags);

}  // namespace stallwatch::shim
