// The parts of CPython's C API that the shim uses, found at run time so that one binary serves all versions.
//
// The shim must run none of the job's code, and almost any question to a Python object can: a property, a
// `__getattr__`, a `__len__`, a patched method, an audit hook. So the list below leaves out the calls that
// dispatch to an object's own methods, and `Object` answers "null" where an answer would take Python code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

namespace stallwatch::shim {

struct PyObject {
  int64_t references;
  PyObject* type;
};

// Mirrors the start of PyTypeObject, which extensions fill in by position and which so cannot change.
struct TypeObject {
  using Visit = int(PyObject* referent, void* data);
  using Length = int64_t(PyObject* object);

  PyObject header;
  int64_t size;
  const char* name;
  void* sizes_and_first_slots[9];
  Length** sequence_slots;  // The first of these is what `len` calls.
  void* next_slots[7];
  uint64_t flags;
  const char* documentation;
  int (*traverse)(PyObject* object, Visit* visit, void* data);
  void* later_slots[10];
  PyObject* (*descriptor_get)(PyObject* descriptor, PyObject* object, PyObject* type);
};
static_assert(offsetof(TypeObject, sequence_slots) == 104 && offsetof(TypeObject, traverse) == 184 &&
              offsetof(TypeObject, descriptor_get) == 272);

inline const TypeObject& TypeOf(const PyObject* object) {
  return *reinterpret_cast<const TypeObject*>(object->type);
}

using AuditHook = int(const char* event, PyObject* arguments, void* data);

#define STALLWATCH_PYTHON_FUNCTIONS(X)                                 \
  X(PyCFunction_NewEx, PyObject*(void*, PyObject*, PyObject*))         \
  X(PyCapsule_New, PyObject*(void*, const char*, void (*)(PyObject*))) \
  X(PyDict_Next, int(PyObject*, int64_t*, PyObject**, PyObject**))     \
  X(PyDict_GetItem, PyObject*(PyObject*, PyObject*))                   \
  X(PyDict_GetItemString, PyObject*(PyObject*, const char*))           \
  X(PyDict_SetItemString, int(PyObject*, const char*, PyObject*))      \
  X(PyErr_Clear, void())                                               \
  X(PyErr_GetExcInfo, void(PyObject**, PyObject**, PyObject**))        \
  X(PyErr_Occurred, PyObject*())                                       \
  X(PyEval_GetFrame, PyObject*())                                      \
  X(PyFloat_AsDouble, double(PyObject*))                               \
  X(PyFrame_GetLineNumber, int(PyObject*))                             \
  X(PyFunction_GetCode, PyObject*(PyObject*))                          \
  X(PyGILState_Ensure, int())                                          \
  X(PyGILState_GetThisThreadState, void*())                            \
  X(PyGILState_Release, void(int))                                     \
  X(PyImport_GetModuleDict, PyObject*())                               \
  X(PyList_Append, int(PyObject*, PyObject*))                          \
  X(PyList_GetItem, PyObject*(PyObject*, int64_t))                     \
  X(PyList_Size, int64_t(PyObject*))                                   \
  X(PyLong_AsLongLong, int64_t(PyObject*))                             \
  X(PyLong_FromLong, PyObject*(int64_t))                               \
  X(PyObject_CallFunctionObjArgs, PyObject*(PyObject*, ...))           \
  X(PyObject_GenericGetAttr, PyObject*(PyObject*, PyObject*))          \
  X(PySys_AddAuditHook, int(AuditHook*, void*))                        \
  X(PyThreadState_GetDict, PyObject*())                                \
  X(PyTuple_GetItem, PyObject*(PyObject*, int64_t))                    \
  X(PyTuple_Size, int64_t(PyObject*))                                  \
  X(PyType_IsSubtype, int(PyObject*, PyObject*))                       \
  X(PyUnicode_AsUTF8AndSize, const char*(PyObject*, int64_t*))         \
  X(PyUnicode_InternFromString, PyObject*(const char*))                \
  X(PyWeakref_NewRef, PyObject*(PyObject*, PyObject*))                 \
  X(Py_AtExit, int(void (*)()))                                        \
  X(Py_DecRef, void(PyObject*))                                        \
  X(Py_GetVersion, const char*())                                      \
  X(Py_IncRef, void(PyObject*))                                        \
  X(Py_IsInitialized, int())                                           \
  X(_PyType_Lookup, PyObject*(PyObject*, PyObject*))

#define STALLWATCH_PYTHON_DATA(X)   \
  X(PyCFunction_Type, PyObject)     \
  X(PyCell_Type, PyObject)          \
  X(PyCode_Type, PyObject)          \
  X(PyEnum_Type, PyObject)          \
  X(PyExc_StopIteration, PyObject*) \
  X(PyFloat_Type, PyObject)         \
  X(PyFrame_Type, PyObject)         \
  X(PyFunction_Type, PyObject)      \
  X(PyGen_Type, PyObject)           \
  X(PyGetSetDescr_Type, PyObject)   \
  X(PyListIter_Type, PyObject)      \
  X(PyList_Type, PyObject)          \
  X(PyLong_Type, PyObject)          \
  X(PyMemberDescr_Type, PyObject)   \
  X(PyMethodDescr_Type, PyObject)   \
  X(PyRangeIter_Type, PyObject)     \
  X(PyStaticMethod_Type, PyObject)  \
  X(PyTraceBack_Type, PyObject)     \
  X(PyTupleIter_Type, PyObject)     \
  X(PyTuple_Type, PyObject)         \
  X(PyType_Type, PyObject)          \
  X(PyUnicode_Type, PyObject)       \
  X(_Py_FalseStruct, PyObject)      \
  X(_Py_NoneStruct, PyObject)       \
  X(_Py_TrueStruct, PyObject)

struct PythonApi {
#define STALLWATCH_MEMBER(name, Type) std::add_pointer_t<Type> name = nullptr;
  STALLWATCH_PYTHON_FUNCTIONS(STALLWATCH_MEMBER)
  STALLWATCH_PYTHON_DATA(STALLWATCH_MEMBER)
#undef STALLWATCH_MEMBER
  PyObject* (*frame_code)(PyObject*) = nullptr;  // This is PyFrame_GetCode, which Python 3.8 lacks.
  void* (*running_thread_state)() = nullptr;     // This function's name depends on the version.
};

extern constinit PythonApi py;

// Fills `py`. Returns what this Python lacks, or null.
const char* LoadPythonApi();

// Whether the calling thread holds the GIL. `PyGILState_Check` will not do, because it always says yes once
// the job has made a second interpreter.
bool HasGil();

// Returns the text of a str, which lasts as long as the str does, or empty text for anything else. Needs the
// GIL.
[[gnu::noinline]] std::string_view TextOf(PyObject* object);

// An owned reference, which may be null. All methods need the GIL. A failed lookup gives null and leaves no
// exception set.
class Object {
 public:
  Object() = default;
  static Object Own(PyObject* object);
  static Object Borrow(PyObject* object);
  static Object Module(const char* name);  // Returns null unless it is already imported.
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

  // Returns null for None, and for what only a property or `__getattr__` could give. A class's own attributes
  // come as they stand in it, unbound.
  Object Attribute(const char* name) const;
  Object Item(const char* key) const;  // Looks in a dict.
  Object Item(int64_t index) const;    // Looks in a tuple or a list.
  int64_t Size() const;                // Returns 0 for anything but a tuple or a list.
  // Returns the code of a frame, a traceback's entry or a function. Reading their attributes would call the
  // job's audit hooks.
  Object Code() const;
  // Calls the method if it is written in C, and otherwise returns null.
  Object Call(const char* method, PyObject* argument = nullptr) const;
  // Calls this object itself in the same way.
  Object CallWith(PyObject* argument, PyObject* second = nullptr) const;
  // This object is a getter or a method of a class written in C. Returns what it gives for the instance, with
  // null for None.
  Object ApplyTo(const Object& instance) const;

  // Returns null if the object's type allows no weak references.
  Object WeakReference() const;
  // Returns what this weak reference refers to, or null once that has gone.
  Object Referent() const;

  Object Type() const { return object_ != nullptr ? Borrow(object_->type) : Object(); }
  bool HasType(const PyObject* type) const { return object_ != nullptr && object_->type == type; }
  std::string_view Text() const { return TextOf(object_); }
  int64_t Integer() const;  // Returns 0 unless the object is an int that fits.
  bool IsTrue() const { return object_ == py._Py_TrueStruct; }
  bool IsFalse() const { return object_ == py._Py_FalseStruct; }

 private:
  PyObject* object_ = nullptr;
};

// A module's attribute that is needed so often that it is looked up only once, and then kept for good.
class LastingAttribute {
 public:
  constexpr LastingAttribute(const char* module, const char* name) : module_(module), name_(name) {}

  // Needs the GIL. Returns null for as long as there is no such attribute.
  PyObject* get() {
    if (found_ == nullptr) [[unlikely]] {
      found_ = Object::Module(module_).Attribute(name_).Release();
    }
    return found_;
  }

 private:
  const char* module_;
  const char* name_;
  PyObject* found_ = nullptr;
};

}  // namespace stallwatch::shim
