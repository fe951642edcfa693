// Records where the job makes its optimizers and parameters. A loop that makes new ones each time round runs
// one task after another, and may rest between them. A loop that keeps them is a training loop, and must not.
#pragma once

#include <atomic>
#include <cstdint>

namespace stallwatch::shim {

inline constinit std::atomic<uint64_t> optimizers_made{0};

// Needs the GIL. Returns whether the hooks are in place.
bool HookConstructions();

}  // namespace stallwatch::shim
