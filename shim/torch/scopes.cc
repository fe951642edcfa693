#include "shim/torch/scopes.h"

#include <bit>
#include <cstring>

#include "shim/python/api.h"
#include "shim/python/own_stack.h"
#include "shim/torch/api.h"
#include "shim/torch/boundaries.h"
#include "shim/torch/loader.h"

namespace stallwatch::shim {
namespace {

struct Scope {
  std::string_view prefix;
  wire::Flag flag;
  wire::Event begin;
  wire::Event end;
};

constexpr Scope kScopes[] = {
    {"enumerate(DataLoader)#", wire::kInData, wire::Event::kDataBegin, wire::Event::kDataEnd},
    {"Optimizer.step#", wire::kInOptimizer, wire::Event::kOptimizerBegin, wire::Event::kOptimizerEnd},
    {"Optimizer.zero_grad#", wire::kInZeroGrad, wire::Event::kZeroGradBegin, wire::Event::kZeroGradEnd},
};

STALLWATCH_THREAD_LOCAL ThreadCallback callback;

const Scope* Recognise(const RecordFunction& function) {
  const char* name = torch.name(&function);
  if (name == nullptr) return nullptr;
  for (const Scope& scope : kScopes) {
    if (std::strncmp(name, scope.prefix.data(), scope.prefix.size()) == 0) return &scope;
  }
  return nullptr;
}

// The scope's name gives only the class, and a GAN has two of one class. The object is `self` in the
// wrapper that PyTorch puts around every `step`.
uint64_t IdentifyOptimizer() {
  PythonFrame frames[4];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    if (FunctionIs(frame, "wrapper")) return FirstStarArgument(frame);
  }
  return 0;
}

STALLWATCH_HOT NoContext OnScopeBegin(const RecordFunction& function) {
  const Scope* scope = IsSteppingThread() ? Recognise(function) : nullptr;
  if (scope == nullptr) return {};
  const bool is_outermost = !IsInScope(scope->flag);
  EnterScope(scope->flag, scope->begin);
  if (scope->flag == wire::kInData && is_outermost) DescribeLoaderNowAndThen(LastBoundaryNs());
  return {};
}

STALLWATCH_HOT void OnScopeEnd(const RecordFunction& function, void*) {
  const Scope* scope = Recognise(function);
  if (scope == nullptr) return;
  LeaveScope(scope->flag, scope->end, 0, scope->flag == wire::kInOptimizer ? IdentifyOptimizer() : 0);
}

// An optimizer's constructor wraps its class's `step` and marks it.
[[gnu::noinline]] bool HasInstantiatedSubclass(const Object& type) {
  if (type.Attribute("step").Attribute("hooked").IsTrue()) return true;
  const Object subclasses =
      type ? Object::Own(py.PyObject_CallMethod(type.get(), "__subclasses__", nullptr)) : Object();
  for (int64_t index = 0; subclasses && index < py.PyList_Size(subclasses.get()); ++index) {
    if (HasInstantiatedSubclass(Object::Borrow(py.PyList_GetItem(subclasses.get(), index)))) return true;
  }
  return false;
}

}  // namespace

void WatchScopes() { callback.Add(RecordScope::kUser, OnScopeBegin, OnScopeEnd); }

void StopWatchingScopes() { callback.Remove(); }

bool HasOptimizer() {
  static constinit bool found = false;
  static constinit uint64_t calls = 0;
  // Ever more rarely, for the sake of loops that have none.
  if (!found && std::has_single_bit(++calls)) {
    found = HasInstantiatedSubclass(Object::Module("torch.optim").Attribute("Optimizer"));
  }
  return found;
}

}  // namespace stallwatch::shim
