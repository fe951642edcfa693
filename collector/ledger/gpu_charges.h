// Turns the ledger of a host that drives a GPU into that of whatever sets the pace.
//
// While the GPU works, what the host does costs nothing, and the time is the GPU's. Only while the GPU idles
// is the host's own work charged. Both functions keep the ledger's total.
#pragma once

#include "collector/ledger/ledger.h"
#include "collector/timeline/gpu_load.h"

namespace stallwatch {

// The load says how long the GPU worked for each phase, and in which of the host's phases it idled.
Ledger ChargeGpuLoad(const RankView& view, const StepAggregate& steps, const Ledger& host,
                     const GpuLoad& load);

// With no better source, the GPU is known to work only while the host waits for it. What such a wait may have
// hidden is unknown, and so is a long stay in an operator, which may be a wait in a full queue.
Ledger ChargeUntimedGpu(const Ledger& host, const StepAggregate& steps);

}  // namespace stallwatch
