#include "shim/python/api.h"

#include <dlfcn.h>

namespace stallwatch::shim {

constinit PythonApi py;

const char* LoadPythonApi() {
#define STALLWATCH_LOAD(name, Type)                                          \
  py.name = reinterpret_cast<decltype(py.name)>(dlsym(RTLD_DEFAULT, #name)); \
  if (py.name == nullptr) return #name;
  STALLWATCH_PYTHON_FUNCTIONS(STALLWATCH_LOAD)
  STALLWATCH_PYTHON_DATA(STALLWATCH_LOAD)
#undef STALLWATCH_LOAD
  return nullptr;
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
  return Borrow(py.PyDict_GetItemString(py.PyImport_GetModuleDict(), name));
}

Object Object::CurrentFrame() { return Borrow(py.PyEval_GetFrame()); }

Object::~Object() {
  if (object_ != nullptr) py.Py_DecRef(object_);
}

Object Object::Attribute(const char* name) const {
  if (object_ == nullptr) return {};
  Object value = Own(py.PyObject_GetAttrString(object_, name));
  return value.object_ == py._Py_NoneStruct ? Object() : std::move(value);
}

Object Object::Item(const char* key) const {
  return object_ != nullptr ? Borrow(py.PyDict_GetItemString(object_, key)) : Object();
}

Object Object::Call(const char* method, PyObject* argument) const {
  const Object function = Attribute(method);
  return function ? Own(py.PyObject_CallFunctionObjArgs(function.get(), argument, nullptr)) : Object();
}

int64_t Object::Integer() const {
  if (object_ == nullptr || object_->type != py.PyLong_Type) return 0;
  const int64_t value = py.PyLong_AsLongLong(object_);
  if (value == -1) py.PyErr_Clear();
  return value;
}

}  // namespace stallwatch::shim
