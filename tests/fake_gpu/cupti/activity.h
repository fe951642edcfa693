// Joins the two halves of the stand-in's CUPTI. callbacks.cc is told of every call and operation, and passes
// them to activity.cc, which makes records of the kinds that the client has enabled.
#pragma once

#include "core/api_call.h"

namespace fake_gpu {

// Puts CUPTI in the path of every call, unless FAKE_GPU_CUPTI refuses.
CUptiResult Attach();
// Takes CUPTI out of that path again if nothing is enabled. What tracing costs a job afterwards is then only
// what FAKE_GPU_CUPTI_LAUNCH_US says, and not the stand-in's own bookkeeping.
void StepAsideIfIdle();

uint32_t Version();

void RecordCall(const ApiCall& call);
void RecordOperation(Operation& operation, const Stream& stream);
void StopRecording();
bool HasWorkForCalls();

// This is more than any API's highest callback id.
inline constexpr size_t kCallbackIds = 2048;

}  // namespace fake_gpu
