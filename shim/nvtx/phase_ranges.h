// Shows the phases in Nsight, as NVTX ranges in the domain "stallwatch".
#pragma once

#include "proto/wire.h"

namespace stallwatch::shim {

// Or under any other tool that the CUDA driver loads. It then owns CUPTI.
bool IsUnderNsight();

void ShowPhasesToNvtxTool();

// For the stepping thread. Does nothing before ShowPhasesToNvtxTool.
void ShowPhaseInNsight(wire::Phase phase);

}  // namespace stallwatch::shim
