// Shows the phases in Nsight, as NVTX ranges in the domain "stallwatch".
#pragma once

#include "proto/wire.h"

namespace stallwatch::shim {

void ShowPhasesToNvtxTool();

// For the stepping thread. Does nothing before ShowPhasesToNvtxTool.
void ShowPhaseInNsight(wire::Phase phase);

}  // namespace stallwatch::shim
