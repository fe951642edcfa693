// Writes boundaries: the moments at which a thread enters or leaves a loader, a backward pass, an optimizer
// or compiled code, or begins a forward pass. Each boundary of the stepping thread carries what the counters
// have gained since the one before. What boundaries mean for phases and steps is for the collector to decide.
#pragma once

#include <cstdint>

#include "proto/wire.h"
#include "shim/core/callback.h"
#include "shim/core/thread.h"

namespace stallwatch::shim {

// Gives the number of the calling thread's next autograd node. A change shows that the graph has grown.
inline constinit Callback<uint64_t()> next_node_number;

// Called on the stepping thread before it writes a boundary, once `follows_gpu` is set. Returns flags to add.
inline constinit Callback<uint32_t(const Recording&, wire::Event, uint32_t flags)> on_gpu_boundary;

// Called on the stepping thread after it has written a boundary, if the boundary's time has reached
// `next_gpu_mark_ns`. That is never, until the job has launched a kernel.
inline constinit Callback<void(wire::Event, uint64_t time_ns)> mark_gpu;
inline constinit std::atomic<uint64_t> next_gpu_mark_ns{UINT64_MAX};

// Called on the stepping thread after it has written a boundary, once `follows_memory` is set.
inline constinit Callback<void(wire::Event, uint32_t flags)> on_memory_boundary;
inline constinit std::atomic<bool> follows_memory{false};

// `scope` is one of the kIn flags. Scopes of one kind do not nest, so callers enter only the outermost.
void EnterScope(wire::Flag scope, wire::Event event, uint32_t flags = 0);
void LeaveScope(wire::Flag scope, wire::Event event, uint32_t flags = 0, uint64_t optimizer = 0);
void MarkBoundary(wire::Event event, uint32_t flags = 0, uint64_t optimizer = 0);
bool IsInScope(wire::Flag scope);

// The time of the calling thread's last timed boundary, which saves a caller from reading the clock.
uint64_t LastBoundaryNs();

// Whether the calling thread's last boundary began a forward pass, and of which kind.
enum class ForwardMark : uint8_t { kNone, kWithoutGrad, kWithGrad };
ForwardMark LastForwardMark();
void ForgetForwardMark();
void MarkForward(bool with_grad, uint32_t flags);

}  // namespace stallwatch::shim
