// Hears of imports, uncaught exceptions and changes to the environment through an audit hook of CPython.
#pragma once

#include <string_view>

#include "shim/core/callback.h"

// This weak symbol is null unless the program is CPython or links to it.
extern "C" [[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();

namespace stallwatch::shim {

extern constinit bool has_audit_hook;

// Called with the GIL and a module's full name, as Python begins to import that module.
inline constinit Callback<void(std::string_view module)> on_import;

// Adds the hook, once. It needs an initialised interpreter, but no GIL.
void AddAuditHook();

// A hook that is added before CPython has chosen its allocator is freed by the wrong one, which aborts at
// exit under `-X dev`. The wrappers of `open` therefore call this, and so add the hook at the first file that
// is opened afterwards, before any module is read from disk.
inline void AddAuditHookOncePythonRuns() {
  if (&Py_IsInitialized != nullptr && !has_audit_hook && Py_IsInitialized() != 0) AddAuditHook();
}

}  // namespace stallwatch::shim
