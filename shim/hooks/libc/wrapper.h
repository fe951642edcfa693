// What the wrappers of libc's functions share.
#pragma once

#include "shim/core/real_symbol.h"
#include "shim/events/wait.h"

// Defines `real_NAME`, and looks it up as the shim is loaded. Signal handlers call these functions, in every
// program that inherits the preload, and a first lookup from a handler could deadlock in the loader.
// NOLINTBEGIN(bugprone-macro-parentheses): `Type` is a type.
#define STALLWATCH_LIBC_FUNCTION(name, Type, version)              \
  static constinit RealFunction<Type> real_##name(#name, version); \
  [[gnu::constructor]] static void Find_##name() { real_##name.Get(); }
// NOLINTEND(bugprone-macro-parentheses)

namespace stallwatch::shim {

// Makes the call, and times it if this thread trains.
template <typename Call>
[[gnu::always_inline]] inline auto Wait(wire::WaitKind kind, int descriptor, Call call) {
  if (!this_thread.times_waits || this_thread.recording) return call();
  return TimeWait(kind, descriptor, call);
}

}  // namespace stallwatch::shim
