// What CUPTI's callback half asks of its activity half.
#pragma once

#include "core/api_call.h"

namespace fake_gpu {

// Puts CUPTI in the path of every call, unless FAKE_GPU_CUPTI refuses.
CUptiResult Attach();

void RecordCall(const ApiCall& call);
void RecordOperation(Operation& operation, const Stream& stream);
void StopRecording();

// More than any API's highest callback id.
inline constexpr size_t kCallbackIds = 2048;

}  // namespace fake_gpu
