// Takes kernel times with CUPTI while the collector wants them, and gives CUPTI up to any other client.
//
// The stepping thread switches CUPTI on and off, so the moment falls between launches. A thread of the shim's
// own flushes and writes the records: a flush may block while the GPU hangs, and the job must not.
#pragma once

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Switches CUPTI on or off, as the collector has asked. Only the stepping thread may call this, once CUDA
// works, and not during a capture.
void SwitchKernelTimes(const Recording& recording);

// Waits for a flush that is running, since a CUDA call from any thread can spoil a capture, and switches
// CUPTI off if it is not wanted. IsCapturing must already be true.
void PrepareKernelTimesForCapture();

// Stops using CUPTI for good, and returns once CUPTI is as if the shim had not used it.
void GiveUpCupti();

}  // namespace stallwatch::shim
