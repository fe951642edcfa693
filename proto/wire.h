// The schema's enums, for the shim, which cannot link protobuf, and for the shared memory.
//
// The build generates the enums from the .proto files. A nested enum's name begins with its message's, as in
// `GpuCallKind`, and its values are in CamelCase without their common prefix, as in `WaitKind::kSleep`.
// Each scoped enum ends with `kCount`, which is one more than its highest value.
#pragma once

#include <cstdint>

#include "proto/wire_enums.h"

namespace stallwatch::wire {

using Event = BoundaryEvent;
using Flag = BoundaryFlag;

// The counters below this one are wait times, and are numbered as WaitKind is.
inline constexpr Counter kFirstCallCounter = kLaunches;
static_assert(static_cast<uint32_t>(WaitKind::kCount) <= kFirstCallCounter);

// The peer of a receive that accepts any sender.
inline constexpr uint32_t kAnyPeer = UINT32_MAX;

}  // namespace stallwatch::wire
