// Samples where the stepping thread calls its model with gradients, and in which mode.
//
// A loop that skips every update looks like validation without `no_grad`, unless it is known to call the
// model from the very place from which it trained. Such a loop may pass no boundary at all, so this counts
// calls.
#pragma once

namespace stallwatch::shim {

// For every module call, on any thread. Needs the GIL.
void SampleModuleCallNowAndThen();

}  // namespace stallwatch::shim
