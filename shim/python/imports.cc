#include "shim/python/imports.h"

#include <span>

#include "shim/core/thread.h"

namespace stallwatch::shim {

namespace {

struct Attempt {
  PyObject* module;
  PyObject* file;
  int line;
};

// The GIL guards these. Importing PyTorch, Lightning and transformers together makes about 6,000 attempts.
constinit Attempt attempts[16384] = {};
constinit size_t attempt_count = 0;
constinit uint64_t recorded[256] = {};  // An import that fails in every step is written once.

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

bool IsNew(std::string_view module, int line) {
  auto hash = static_cast<uint64_t>(line) + 1;
  for (const char letter : module) hash = hash * 1099511628211 + static_cast<unsigned char>(letter);
  uint64_t& known = recorded[hash % std::size(recorded)];
  if (known == hash) return false;
  known = hash;
  return true;
}

STALLWATCH_COLD void RecordFailures() {
  const Recording recording;
  if (!recording) return;
  ForgetSuccesses();
  const std::span failures(attempts, attempt_count);
  attempt_count = 0;
  for (const Attempt& attempt : failures) {
    const Object module = Object::Own(attempt.module);
    const Object file = Object::Own(attempt.file);
    if (!IsNew(module.Text(), attempt.line)) continue;
    recording.Write().FailedImport(module.Text(), {file.Text(), "", static_cast<uint32_t>(attempt.line)});
  }
}

}  // namespace

void RememberImport(Object module) {
  for (Object frame = Object::CurrentFrame(); frame; frame = frame.Attribute("f_back")) {
    Object file = frame.Code().Attribute("co_filename");
    if (!file || file.Text().starts_with("<frozen importlib")) continue;
    if (attempt_count == std::size(attempts)) return;
    attempts[attempt_count++] = {module.Release(), file.Release(), py.PyFrame_GetLineNumber(frame.get())};
    if (attempt_count == std::size(attempts)) ForgetSuccesses();
    return;
  }
}

void RecordFailedImports() {
  if (attempt_count != 0) RecordFailures();
}

}  // namespace stallwatch::shim
