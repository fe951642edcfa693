// Takes kernel times with CUPTI while the collector wants them, and gives CUPTI up to any other client.
//
// The stepping thread switches CUPTI on and off, so the moment falls between launches. A thread of the shim's
// own flushes and writes the records: a flush may block while the GPU hangs, and the job must not.
#pragma once

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Does what the collector has asked for. For the stepping thread, once CUDA works, and outside capture.
void SwitchKernelTimes(const Recording& recording);

// Call with IsCapturing already true.
void PrepareKernelTimesForCapture();

// For good. Returns once CUPTI is as if the shim had not used it.
void GiveUpCupti();

}  // namespace stallwatch::shim
