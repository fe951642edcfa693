#include "shim/python/audit_hook.h"

#include <cerrno>
#include <cstring>

#include "shim/python/exceptions.h"
#include "shim/python/imports.h"
#include "shim/python/secrets.h"

namespace stallwatch::shim {

constinit bool has_audit_hook = false;

namespace {

int OnAuditEvent(const char* event, PyObject* arguments, void*) {
  if (event[0] == 's' && std::strcmp(event, "sys.excepthook") == 0) RecordUncaughtException(arguments);
  if (event[0] == 'o' && std::strcmp(event, "os.putenv") == 0) RememberVariable(arguments);
  if (event[0] != 'i' || std::strcmp(event, "import") != 0 || py.PyTuple_Size(arguments) < 2) return 0;
  // An extension's own second event has a file, and may name it without its package.
  if (py.PyTuple_GetItem(arguments, 1) != py._Py_NoneStruct) return 0;
  Object module = Object::Borrow(py.PyTuple_GetItem(arguments, 0));
  // Looking up a subclass of str in sys.modules would call its `__hash__`.
  if (!module.HasType(py.PyUnicode_Type)) return 0;
  on_import(module.Text());
  RememberImport(std::move(module));
  return 0;
}

}  // namespace

void AddAuditHook() {
  if (has_audit_hook) return;
  has_audit_hook = true;
  const int saved_errno = errno;
  if (LoadPythonApi() == nullptr) py.PySys_AddAuditHook(OnAuditEvent, nullptr);
  errno = saved_errno;
}

}  // namespace stallwatch::shim
