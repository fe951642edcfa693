// The parts of CPython's C API that the shim uses, found at run time so that one binary serves all versions.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace stallwatch::shim {

struct PyObject {
  int64_t references;
  PyObject* type;
};

using AuditHook = int(const char* event, PyObject* arguments, void* data);

#define STALLWATCH_PYTHON_FUNCTIONS(X)                                        \
  X(PyCFunction_NewEx, PyObject*(void*, PyObject*, PyObject*))                \
  X(PyDict_Next, int(PyObject*, int64_t*, PyObject**, PyObject**))            \
  X(PyDict_GetItem, PyObject*(PyObject*, PyObject*))                          \
  X(PyDict_GetItemString, PyObject*(PyObject*, const char*))                  \
  X(PyErr_Clear, void())                                                      \
  X(PyErr_ExceptionMatches, int(PyObject*))                                   \
  X(PyErr_Fetch, void(PyObject**, PyObject**, PyObject**))                    \
  X(PyErr_Restore, void(PyObject*, PyObject*, PyObject*))                     \
  X(PyEval_GetFrame, PyObject*())                                             \
  X(PyFloat_AsDouble, double(PyObject*))                                      \
  X(PyFrame_GetLineNumber, int(PyObject*))                                    \
  X(PyGILState_Ensure, int())                                                 \
  X(PyGILState_GetThisThreadState, void*())                                   \
  X(PyGILState_Release, void(int))                                            \
  X(PyImport_GetModuleDict, PyObject*())                                      \
  X(PyImport_ImportModule, PyObject*(const char*))                            \
  X(PyList_GetItem, PyObject*(PyObject*, int64_t))                            \
  X(PyList_Size, int64_t(PyObject*))                                          \
  X(PyLong_AsLongLong, int64_t(PyObject*))                                    \
  X(PyLong_FromLong, PyObject*(int64_t))                                      \
  X(PyObject_CallFunctionObjArgs, PyObject*(PyObject*, ...))                  \
  X(PyObject_CallMethod, PyObject*(PyObject*, const char*, const char*, ...)) \
  X(PyObject_GetAttrString, PyObject*(PyObject*, const char*))                \
  X(PyObject_Size, int64_t(PyObject*))                                        \
  X(PySys_AddAuditHook, int(AuditHook*, void*))                               \
  X(PyTuple_GetItem, PyObject*(PyObject*, int64_t))                           \
  X(PyTuple_Size, int64_t(PyObject*))                                         \
  X(PyUnicode_AsUTF8AndSize, const char*(PyObject*, int64_t*))                \
  X(PyWeakref_NewRef, PyObject*(PyObject*, PyObject*))                        \
  X(Py_AddPendingCall, int(int (*)(void*), void*))                            \
  X(Py_AtExit, int(void (*)()))                                               \
  X(Py_DecRef, void(PyObject*))                                               \
  X(Py_GetVersion, const char*())                                             \
  X(Py_IncRef, void(PyObject*))                                               \
  X(Py_IsInitialized, int())

#define STALLWATCH_PYTHON_DATA(X)         \
  X(PyCFunction_Type, PyObject)           \
  X(PyCode_Type, PyObject)                \
  X(PyExc_AttributeError, PyObject*)      \
  X(PyExc_NotImplementedError, PyObject*) \
  X(PyExc_TypeError, PyObject*)           \
  X(PyFloat_Type, PyObject)               \
  X(PyList_Type, PyObject)                \
  X(PyLong_Type, PyObject)                \
  X(PyMethodDescr_Type, PyObject)         \
  X(PyTuple_Type, PyObject)               \
  X(PyUnicode_Type, PyObject)             \
  X(_Py_NoneStruct, PyObject)             \
  X(_Py_TrueStruct, PyObject)

struct PythonApi {
#define STALLWATCH_MEMBER(name, Type) std::add_pointer_t<Type> name = nullptr;
  STALLWATCH_PYTHON_FUNCTIONS(STALLWATCH_MEMBER)
  STALLWATCH_PYTHON_DATA(STALLWATCH_MEMBER)
#undef STALLWATCH_MEMBER
};

extern constinit PythonApi py;

// Fills `py`. Returns the name of a missing symbol, or null.
const char* LoadPythonApi();

// Of a str, for as long as that lives; else empty. Needs the GIL.
[[gnu::noinline]] std::string_view TextOf(PyObject* object);

// An owned reference, possibly null. Needs the GIL. A failed lookup gives null and leaves no exception.
class Object {
 public:
  Object() = default;
  static Object Own(PyObject* object);
  static Object Borrow(PyObject* object);
  static Object Module(const char* name);  // only if already imported
  static Object CurrentFrame();

  Object(Object&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object();

  explicit operator bool() const { return object_ != nullptr; }
  PyObject* get() const { return object_; }
  PyObject* Release() { return std::exchange(object_, nullptr); }

  Object Attribute(const char* name) const;  // null for None too
  Object Item(const char* key) const;        // of a dict
  // Only for builtins: Python code can run signal handlers, whose exceptions would be lost.
  Object Call(const char* method, PyObject* argument = nullptr) const;
  std::string_view Text() const { return TextOf(object_); }
  int64_t Integer() const;  // 0 unless it is an int
  bool IsTrue() const { return object_ == py._Py_TrueStruct; }

 private:
  PyObject* object_ = nullptr;
};

}  // namespace stallwatch::shim
