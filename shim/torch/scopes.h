// The scopes that PyTorch opens for profilers around DataLoader, Optimizer.step and zero_grad.
#pragma once

#include <string_view>

namespace stallwatch::shim {

struct Scope;

// Null for any other.
const Scope* RecogniseScope(std::string_view name);

bool ConcernsThisThread(const Scope& scope);

// For a thread that it concerns.
void BeginScope(const Scope& scope);
// For the thread that began it.
void EndScope(const Scope& scope);

// Whether the job has made an optimizer, so that backward passes without an update are accumulation.
// Needs the GIL.
bool HasOptimizer();

}  // namespace stallwatch::shim
