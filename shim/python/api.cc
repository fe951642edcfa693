#include "shim/python/api.h"

#include <dlfcn.h>

#include "shim/core/export.h"

namespace stallwatch::shim {

STALLWATCH_HOT_TABLE constinit PythonApi py;

namespace {

// Bits of a type's flags, which are part of the stable ABI.
constexpr uint64_t kIsTuple = 1 << 26;
constexpr uint64_t kIsType = uint64_t{1} << 31;

// These mirror the start of a traceback's entry, and of Python 3.8's frame.
struct TracebackEntry {
  PyObject header;
  PyObject* next;
  PyObject* frame;
};
struct OldFrame {
  PyObject header;
  int64_t size;
  PyObject* back;
  PyObject* code;
};

// Whether reading an attribute that a class defines as `member` stays within C.
bool IsReadWithoutPython(const PyObject* member) {
  const PyObject* const type = member->type;
  return TypeOf(member).descriptor_get == nullptr || type == py.PyGetSetDescr_Type ||
         type == py.PyMemberDescr_Type || type == py.PyMethodDescr_Type || type == py.PyFunction_Type ||
         type == py.PyStaticMethod_Type;
}

// A metaclass is not asked, so `__name__` is the one that `type` itself keeps.
Object AttributeOfClass(PyObject* type, PyObject* name) {
  PyObject* const of_all_classes = py._PyType_Lookup(py.PyType_Type, name);
  if (of_all_classes != nullptr && of_all_classes->type == py.PyGetSetDescr_Type)
    return Object::Own(TypeOf(of_all_classes).descriptor_get(of_all_classes, type, type->type));
  PyObject* const member = py._PyType_Lookup(type, name);
  if (member != nullptr && member->type == py.PyStaticMethod_Type)
    return Object::Own(TypeOf(member).descriptor_get(member, nullptr, type));
  return Object::Borrow(member);
}

// The generic lookup passes over a class's `__getattribute__` and `__getattr__`.
Object AttributeOfInstance(PyObject* object, PyObject* name) {
  const PyObject* const member = py._PyType_Lookup(object->type, name);
  if (member != nullptr && !IsReadWithoutPython(member)) return {};
  return Object::Own(py.PyObject_GenericGetAttr(object, name));
}

Object WithoutNone(Object object) { return object.get() == py._Py_NoneStruct ? Object() : std::move(object); }

Object AttributeOf(PyObject* object, PyObject* name) {
  if (name == nullptr) return {};
  const bool is_class = (TypeOf(object).flags & kIsType) != 0;
  return WithoutNone(is_class ? AttributeOfClass(object, name) : AttributeOfInstance(object, name));
}

}  // namespace

const char* LoadPythonApi() {
#define STALLWATCH_LOAD(name, Type)                                          \
  py.name = reinterpret_cast<decltype(py.name)>(dlsym(RTLD_DEFAULT, #name)); \
  if (py.name == nullptr) return #name;
  STALLWATCH_PYTHON_FUNCTIONS(STALLWATCH_LOAD)
  STALLWATCH_PYTHON_DATA(STALLWATCH_LOAD)
#undef STALLWATCH_LOAD
  // A free-threaded build keeps an object's type elsewhere.
  if (py.PyType_Type->type != py.PyType_Type) return "the usual layout of objects";
  py.frame_code = reinterpret_cast<decltype(py.frame_code)>(dlsym(RTLD_DEFAULT, "PyFrame_GetCode"));
  void* running = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
  if (running == nullptr) running = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");  // before Python 3.13
  py.running_thread_state = reinterpret_cast<decltype(py.running_thread_state)>(running);
  return running != nullptr ? nullptr : "PyThreadState_GetUnchecked";
}

bool HasGil() {
  const void* const running = py.running_thread_state();
  return running != nullptr && running == py.PyGILState_GetThisThreadState();
}

std::string_view TextOf(PyObject* object) {
  int64_t size = 0;
  const char* text = object != nullptr ? py.PyUnicode_AsUTF8AndSize(object, &size) : nullptr;
  if (text != nullptr) return {text, static_cast<size_t>(size)};
  py.PyErr_Clear();
  return "";
}

Object Object::Own(PyObject* object) {
  if (object == nullptr) py.PyErr_Clear();
  Object owned;
  owned.object_ = object;
  return owned;
}

Object Object::Borrow(PyObject* object) {
  py.Py_IncRef(object);
  return Own(object);
}

Object Object::Module(const char* name) {
  // Late in finalisation, asking for the modules is a fatal error.
  if (py.Py_IsInitialized() == 0) return {};
  return Borrow(py.PyDict_GetItemString(py.PyImport_GetModuleDict(), name));
}

Object Object::CurrentFrame() { return Borrow(py.PyEval_GetFrame()); }

Object::~Object() {
  if (object_ != nullptr) py.Py_DecRef(object_);
}

Object Object::Attribute(const char* name) const {
  return object_ != nullptr ? AttributeOf(object_, Own(py.PyUnicode_InternFromString(name)).get()) : Object();
}

Object Object::Item(const char* key) const {
  return object_ != nullptr ? Borrow(py.PyDict_GetItemString(object_, key)) : Object();
}

int64_t Object::Size() const {
  if (HasType(py.PyList_Type)) return py.PyList_Size(object_);
  return object_ != nullptr && (TypeOf(object_).flags & kIsTuple) != 0 ? py.PyTuple_Size(object_) : 0;
}

Object Object::Item(int64_t index) const {
  if (index >= Size()) return {};
  const auto get_item = HasType(py.PyList_Type) ? py.PyList_GetItem : py.PyTuple_GetItem;
  return WithoutNone(Borrow(get_item(object_, index)));
}

Object Object::Code() const {
  if (HasType(py.PyFunction_Type)) return Borrow(py.PyFunction_GetCode(object_));
  if (HasType(py.PyTraceBack_Type)) return Borrow(reinterpret_cast<TracebackEntry*>(object_)->frame).Code();
  if (!HasType(py.PyFrame_Type)) return {};
  if (py.frame_code != nullptr) return Own(py.frame_code(object_));
  return Borrow(reinterpret_cast<OldFrame*>(object_)->code);
}

Object Object::Call(const char* method, PyObject* argument) const {
  return Attribute(method).CallWith(argument);
}

Object Object::CallWith(PyObject* argument, PyObject* second) const {
  if (!HasType(py.PyCFunction_Type) && !HasType(py.PyMethodDescr_Type)) return {};
  return Own(py.PyObject_CallFunctionObjArgs(object_, argument, second, nullptr));
}

Object Object::ApplyTo(const Object& instance) const {
  if (!instance) return {};
  if (!HasType(py.PyGetSetDescr_Type)) return WithoutNone(CallWith(instance.get()));
  return WithoutNone(Own(TypeOf(object_).descriptor_get(object_, instance.get(), instance.get()->type)));
}

Object Object::WeakReference() const {
  return object_ != nullptr ? Own(py.PyWeakref_NewRef(object_, nullptr)) : Object();
}

Object Object::Referent() const {
  return object_ != nullptr ? WithoutNone(Own(py.PyObject_CallFunctionObjArgs(object_, nullptr))) : Object();
}

int64_t Object::Integer() const {
  if (object_ == nullptr || object_->type != py.PyLong_Type) return 0;
  const int64_t value = py.PyLong_AsLongLong(object_);
  if (value != -1 || py.PyErr_Occurred() == nullptr) return value;
  py.PyErr_Clear();
  return 0;
}

}  // namespace stallwatch::shim
