// Hears of imports and uncaught exceptions from CPython, and starts the shim where PyTorch's foothold is
// missing.
#pragma once

// Null unless the program is CPython or links to it.
extern "C" [[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();

namespace stallwatch::shim {

extern constinit bool has_audit_hook;

// Needs an initialised interpreter, but no GIL.
void AddAuditHook();

// A hook added before CPython has chosen its allocator is freed by the wrong one, which aborts at exit under
// `-X dev`. So it is added at the first file opened afterwards, before any module is read from disk.
inline void AddAuditHookOncePythonRuns() {
  if (&Py_IsInitialized != nullptr && !has_audit_hook && Py_IsInitialized() != 0) AddAuditHook();
}

}  // namespace stallwatch::shim
