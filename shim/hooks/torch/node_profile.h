// Times autograd nodes and ties each to the forward line that made it. That slows a step by about a third, so
// it covers only as many backward passes as the collector asks for. Call these around each outermost one.
#pragma once

namespace stallwatch::shim {

void BeforeBackwardProfileNodes();
void AfterBackwardProfileNodes();

}  // namespace stallwatch::shim
