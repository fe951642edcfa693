#include "shim/python/imports.h"

#include <cerrno>
#include <cstring>
#include <span>

#include "shim/core/thread.h"
#include "shim/python/exceptions.h"
#include "shim/torch/foothold.h"

namespace stallwatch::shim {

constinit bool watching_imports = false;

namespace {

struct Attempt {
  PyObject* module;
  PyObject* file;
  int line;
};

// The GIL guards these. Importing PyTorch, Lightning and transformers together makes about 6,000 attempts.
constinit Attempt attempts[16384] = {};
constinit size_t attempt_count = 0;
constinit uint64_t recorded[256] = {};  // so that an import that fails in every step is written once

bool Succeeded(const Attempt& attempt) {
  const PyObject* module = py.PyDict_GetItem(py.PyImport_GetModuleDict(), attempt.module);
  return module != nullptr && module != py._Py_NoneStruct;
}

void ForgetSuccesses() {
  size_t kept = 0;
  for (const Attempt& attempt : std::span(attempts, attempt_count)) {
    if (Succeeded(attempt)) {
      py.Py_DecRef(attempt.module);
      py.Py_DecRef(attempt.file);
    } else {
      attempts[kept++] = attempt;
    }
  }
  attempt_count = kept;
}

void Remember(Object module) {
  for (Object frame = Object::CurrentFrame(); frame; frame = frame.Attribute("f_back")) {
    Object file = frame.Attribute("f_code").Attribute("co_filename");
    if (!file || file.Text().starts_with("<frozen importlib")) continue;
    if (attempt_count == std::size(attempts)) return;
    attempts[attempt_count++] = {module.Release(), file.Release(), py.PyFrame_GetLineNumber(frame.get())};
    if (attempt_count == std::size(attempts)) ForgetSuccesses();
    return;
  }
}

int OnAuditEvent(const char* event, PyObject* arguments, void*) {
  if (event[0] == 's' && std::strcmp(event, "sys.excepthook") == 0) RecordUncaughtException(arguments);
  if (event[0] != 'i' || std::strcmp(event, "import") != 0 || py.PyTuple_Size(arguments) < 2) return 0;
  // An extension's own second event has a file, and may name it without its package.
  if (py.PyTuple_GetItem(arguments, 1) != py._Py_NoneStruct) return 0;
  Object module = Object::Borrow(py.PyTuple_GetItem(arguments, 0));
  // For a PyTorch that lacks the usual foothold. By now torch._C is built.
  if (module.Text().starts_with("torch.optim")) StartWatchingTorch();
  Remember(std::move(module));
  return 0;
}

bool IsNew(std::string_view module, int line) {
  auto hash = static_cast<uint64_t>(line) + 1;
  for (const char letter : module) hash = hash * 1099511628211 + static_cast<unsigned char>(letter);
  return std::exchange(recorded[hash % std::size(recorded)], hash) != hash;
}

STALLWATCH_COLD void RecordFailures() {
  const Recording recording;
  if (!recording) return;
  ForgetSuccesses();
  for (const Attempt& attempt : std::span(attempts, std::exchange(attempt_count, 0))) {
    const Object module = Object::Own(attempt.module);
    const Object file = Object::Own(attempt.file);
    if (!IsNew(module.Text(), attempt.line)) continue;
    recording.Write().FailedImport(module.Text(), {file.Text(), "", static_cast<uint32_t>(attempt.line)});
  }
}

}  // namespace

void WatchImports() {
  if (std::exchange(watching_imports, true)) return;
  const int saved_errno = errno;
  if (LoadPythonApi() == nullptr) py.PySys_AddAuditHook(OnAuditEvent, nullptr);
  errno = saved_errno;
}

void RecordFailedImports() {
  if (attempt_count != 0) RecordFailures();
}

}  // namespace stallwatch::shim
