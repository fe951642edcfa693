#include "shim/events/garbage.h"

#include "shim/events/wait.h"
#include "shim/python/api.h"
#include "shim/python/builtin_swap.h"

namespace stallwatch::shim {
namespace {

STALLWATCH_THREAD_LOCAL uint64_t began_ns = 0;

PyObject* OnCollection(void*, void* arguments, void*, void*) {
  SharedThread* const slot = this_thread.shared;
  const bool starts = Object::Borrow(static_cast<PyObject*>(arguments)).Item(int64_t{0}).Text() == "start";
  if (slot != nullptr && this_thread.times_waits) {
    const wire::WaitKind shown = slot->wait.load(std::memory_order_relaxed);
    if (starts && shown == wire::WaitKind::kNone) began_ns = BeginWait(*slot, wire::WaitKind::kGc, -1);
    if (!starts && shown == wire::WaitKind::kGc) EndWait(*slot, wire::WaitKind::kGc, began_ns);
  }
  return Object::Borrow(py._Py_NoneStruct).Release();
}

}  // namespace

bool WatchGarbageCollector() {
  static constinit struct {
    MethodDefinition definition{"stallwatch", OnCollection, MethodDefinition::kTuple};
    const char* documentation = nullptr;
  } callback;
  const Object callbacks = Object::Module("gc").Attribute("callbacks");
  const Object function = Object::Own(py.PyCFunction_NewEx(&callback, nullptr, nullptr));
  static constinit bool is_watching = false;
  if (!is_watching && function && callbacks.HasType(py.PyList_Type))
    is_watching = py.PyList_Append(callbacks.get(), function.get()) == 0;
  return is_watching;
}

}  // namespace stallwatch::shim
