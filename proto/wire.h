// The schema's enums, for the shim, which cannot link protobuf, and for the shared memory.
//
// The build generates the enums from the .proto files. A nested enum's name begins with its message's, as in
// `GpuCallKind`, and its values are in CamelCase without their common prefix, as in `WaitKind::kSleep`.
// Each scoped enum ends with `kCount`, which is one more than its highest value.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "proto/wire_enums.h"

namespace stallwatch::wire {

using Event = BoundaryEvent;
using Flag = BoundaryFlag;

// The counters below this one are wait times, and are numbered as WaitKind is.
inline constexpr Counter kFirstCallCounter = kLaunches;
static_assert(static_cast<uint32_t>(WaitKind::kCount) <= kFirstCallCounter);

// A profile has at most this many of Work.Call.
inline constexpr uint32_t kMaxWorkCalls = 4096;

// Returns whether an operator inside another is a Work.Call of its own. Those are the ones whose operations
// are counted, and the ones that show which way a library has taken.
constexpr bool IsKeptInnerOperator(std::string_view name) {
  for (const std::string_view part : {"mm", "conv", "attention", "rnn", "softmax", "embedding", "::mv"}) {
    if (name.find(part) != std::string_view::npos) return true;
  }
  return false;
}

// Returns the id by which GPU work names the call of that number, which counts from 1.
constexpr uint32_t IdOfWorkCall(uint32_t profile, uint32_t call) {
  return profile * kMaxWorkCalls + call - 1;
}

// The peer of a receive that accepts any sender.
inline constexpr uint32_t kAnyPeer = UINT32_MAX;

}  // namespace stallwatch::wire
