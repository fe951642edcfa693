// Reads Python's objects without calling it, for the hooks of every step. Where this version's layout is not
// known, these ask its API. They need the GIL.
#pragma once

#include <string_view>

#include "proto/cpython/layout.h"
#include "shim/core/export.h"
#include "shim/python/api.h"

namespace stallwatch::shim {

// EnableStacks sets this.
extern constinit PythonRuntime python_runtime;

struct SizedObject {
  PyObject header;
  int64_t size;
};

inline bool IsEmptyTuple(const PyObject* object) {
  return STALLWATCH_USUALLY(object != nullptr) && STALLWATCH_USUALLY(object->type == py.PyTuple_Type) &&
         STALLWATCH_USUALLY(reinterpret_cast<const SizedObject*>(object)->size == 0);
}

// Returns a borrowed reference, or null unless `tuple` is a tuple with such an item.
inline PyObject* TupleItem(PyObject* tuple, int64_t index) {
  if (tuple == nullptr || tuple->type != py.PyTuple_Type ||
      index >= reinterpret_cast<SizedObject*>(tuple)->size) [[unlikely]] {
    return nullptr;
  }
  if (python_runtime.layout.minor_version == 0) [[unlikely]] {
    return py.PyTuple_GetItem(tuple, index);
  }
  return reinterpret_cast<PyObject**>(reinterpret_cast<char*>(tuple) +
                                      python_runtime.layout.tuple_items)[index];
}

// Gives the same as TextOf.
inline std::string_view TextInPlace(PyObject* object) {
  const auto* bytes = reinterpret_cast<const char*>(object);
  constexpr uint8_t kPlain = kCompactText | kAsciiText;
  if (object == nullptr || object->type != py.PyUnicode_Type || python_runtime.layout.minor_version == 0 ||
      (bytes[kTextState] & kPlain) != kPlain) [[unlikely]] {
    return TextOf(object);
  }
  return {bytes + python_runtime.layout.ascii_text,
          static_cast<size_t>(reinterpret_cast<SizedObject*>(object)->size)};
}

}  // namespace stallwatch::shim
