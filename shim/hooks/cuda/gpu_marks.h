// Records a CUDA event at the stepping thread's boundaries, and tells the collector when the GPU passed each.
//
// The host only queues a GPU's work, so its own clock does not say how long a step or a phase takes. These
// marks do, whoever launched the work, and without CUPTI. The shim never waits for an event, and makes no
// call during a capture. It has no thread for this either: the stepping thread reads the events that have
// completed at a later boundary, or after one of the job's own synchronisations. The first call that fails
// ends the marks for good.
//
// Marks have a budget of time. Steps of some tens of milliseconds all get them, and quicker steps get them in
// runs, with gaps in between.
#pragma once

#include <cstdint>

#include "proto/wire.h"

namespace stallwatch::shim {

// Call this once the job launches kernels, or uses several GPUs.
void AllowGpuMarks();

void StopGpuMarks();

// Only the stepping thread may call these two.
void MarkGpu(wire::Event event, uint64_t boundary_ns);
void ReadGpuMarks();

}  // namespace stallwatch::shim
