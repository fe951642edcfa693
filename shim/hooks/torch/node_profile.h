// Times autograd nodes, and ties each to the forward line that made it.
//
// PyTorch numbers nodes as it makes them. During forward, a callback on operators notes which stack made
// which numbers. During backward, a callback on nodes times each, and looks its number up. That slows a step
// by about a third, so it covers only as many backward passes as the collector asks for. The two functions
// are called around each outermost backward pass.
#pragma once

namespace stallwatch::shim {

void BeforeBackwardProfileNodes();
void AfterBackwardProfileNodes();

}  // namespace stallwatch::shim
