#include "shim/torch/scope_hooks.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "shim/core/thread.h"
#include "shim/python/in_place.h"
#include "shim/torch/api.h"
#include "shim/torch/boundaries.h"
#include "shim/torch/builtin_swap.h"
#include "shim/torch/scopes.h"

namespace stallwatch::shim {
namespace {

// In backward passes. Enough for an update to come, with some accumulation.
constexpr uint64_t kMinTrial = 4;

enum class Stage : uint8_t { kCallback, kTrial, kBuiltins, kBypassed };

struct Builtin {
  PyObject* FirstArgument(void* arguments, void* count) const {
    if (takes_array) return count != nullptr ? *static_cast<PyObject**>(arguments) : nullptr;
    return TupleItem(static_cast<PyObject*>(arguments), 0);
  }

  BuiltinFunction* real = nullptr;
  bool takes_array = false;
};

struct OpenScope {
  const Scope* scope;
  PyObject* handle;  // owned
};

struct ThreadScopes {
  uint8_t open_count = 0;
  bool is_in_builtin = false;  // kept up only in the trial
  OpenScope open[8] = {};
  ThreadCallback callback;
};

constinit std::atomic<Stage> stage{Stage::kCallback};
constinit std::atomic<bool> builtins_have_served{false};
constinit Builtin enter_builtin;
constinit Builtin exit_builtin;
constinit uint64_t passes_in_stage = 0;
STALLWATCH_THREAD_LOCAL ThreadScopes on_thread;

const Scope* RecogniseInCallback(const RecordFunction& function) {
  const char* name = torch.name(&function);
  const Scope* scope = name != nullptr ? RecogniseScope(name) : nullptr;
  if (scope == nullptr || stage != Stage::kTrial) return scope;
  if (on_thread.is_in_builtin) {
    builtins_have_served = true;
  } else {
    stage = Stage::kBypassed;
  }
  return scope;
}

// Another thread's callback stays until its next backward pass.
NoContext OnScopeBegin(const RecordFunction& function) {
  // Another thread may have ended the trial while this one was inside the builtin, which then did not look.
  if (stage == Stage::kBuiltins && !on_thread.is_in_builtin) return {};
  const Scope* scope = RecogniseInCallback(function);
  if (scope != nullptr && ConcernsThisThread(*scope)) BeginScope(*scope);
  return {};
}

// It is also called for a scope that was open when the callback was removed.
void OnScopeEnd(const RecordFunction& function, void*) {
  // This runs without the GIL, and finalisation frees the frames of daemon threads.
  if (py.Py_IsInitialized() == 0) return;
  const Scope* scope = RecogniseInCallback(function);
  const auto is_same = [&](const OpenScope& open) { return open.scope == scope; };
  if (scope != nullptr && std::none_of(on_thread.open, on_thread.open + on_thread.open_count, is_same))
    EndScope(*scope);
}

STALLWATCH_COLD PyObject* CallInTrial(const Builtin& builtin, void* a, void* b, void* c, void* d) {
  const bool was_in_builtin = std::exchange(on_thread.is_in_builtin, true);
  PyObject* const result = builtin.real(a, b, c, d);
  on_thread.is_in_builtin = was_in_builtin;
  return result;
}

STALLWATCH_COLD void EndInnermost() {
  const OpenScope open = on_thread.open[--on_thread.open_count];
  EndScope(*open.scope);
  py.Py_DecRef(open.handle);
}

STALLWATCH_COLD void EndWithInnerScopes(const PyObject* handle) {
  for (uint8_t place = on_thread.open_count; place-- > 0;) {
    if (on_thread.open[place].handle != handle) continue;
    while (on_thread.open_count > place) EndInnermost();
    return;
  }
}

STALLWATCH_HOT PyObject* Enter(void* self, void* arguments, void* count, void* names) {
  if (stage.load(std::memory_order_relaxed) != Stage::kBuiltins)
    return CallInTrial(enter_builtin, self, arguments, count, names);
  PyObject* const handle = enter_builtin.real(self, arguments, count, names);
  if (handle == nullptr || IsInScope(wire::kInBackward)) return handle;
  // A function mode makes the call again from within.
  if (on_thread.open_count > 0 && on_thread.open[on_thread.open_count - 1].handle == handle) return handle;
  EndAbandonedScopes();
  const Scope* scope = RecogniseScope(TextInPlace(enter_builtin.FirstArgument(arguments, count)));
  if (scope == nullptr || !ConcernsThisThread(*scope) || on_thread.open_count == std::size(on_thread.open))
    return handle;
  ++handle->references;
  on_thread.open[on_thread.open_count++] = {scope, handle};
  BeginScope(*scope);
  return handle;
}

STALLWATCH_HOT PyObject* Exit(void* self, void* arguments, void* count, void* names) {
  if (stage.load(std::memory_order_relaxed) != Stage::kBuiltins)
    return CallInTrial(exit_builtin, self, arguments, count, names);
  PyObject* const result = exit_builtin.real(self, arguments, count, names);
  if (result == nullptr || on_thread.open_count == 0) return result;
  PyObject* const handle = exit_builtin.FirstArgument(arguments, count);
  if (on_thread.open[on_thread.open_count - 1].handle != handle) {
    EndWithInnerScopes(handle);
    return result;
  }
  --handle->references;  // the caller still holds one
  EndScope(*on_thread.open[--on_thread.open_count].scope);
  return result;
}

bool Swap(const Object& op, BuiltinFunction* replacement, Builtin& builtin) {
  MethodDefinition* const definition = DefinitionOf(op.Attribute("_op"));
  if (definition == nullptr) return false;
  builtin.takes_array = definition->flags == MethodDefinition::kArrayAndKeywords;
  return (builtin.takes_array || definition->flags == MethodDefinition::kTupleAndKeywords) &&
         SwapDefinition(*definition, replacement, builtin.real);
}

void BeginTrial() {
  // PyTorch makes these on first use, so they are there only once the job has opened a scope.
  const Object ops = Object::Module("torch").Attribute("ops").Attribute("profiler");
  Object exit = ops.Attribute("_record_function_exit");
  Object enter = ops.Attribute("_record_function_enter_new");
  if (enter) {
    exit = exit.Attribute("_RecordFunction");
  } else {
    enter = ops.Attribute("_record_function_enter");
  }
  // Counting references in place needs a known Python.
  if (!enter || !exit || python_runtime.layout.minor_version == 0) return;
  stage =
      Swap(enter, Enter, enter_builtin) && Swap(exit, Exit, exit_builtin) ? Stage::kTrial : Stage::kBypassed;
  passes_in_stage = 0;
}

void ConsiderBuiltins() {
  ++passes_in_stage;
  // Ever more rarely, for the sake of loops that open no scope.
  if (stage == Stage::kCallback && std::has_single_bit(passes_in_stage)) BeginTrial();
  if (stage == Stage::kTrial && passes_in_stage >= kMinTrial && builtins_have_served)
    stage = Stage::kBuiltins;
}

STALLWATCH_COLD void ResumeCallback(bool has_raised) {
  // Asking Python anything would lose the pending exception.
  if (!has_raised) ConsiderBuiltins();
  if (stage != Stage::kBuiltins) WatchScopes();
}

}  // namespace

void WatchScopes() { on_thread.callback.Add(RecordScope::kUser, OnScopeBegin, OnScopeEnd); }

STALLWATCH_HOT void BeforeBackwardPauseScopes() { on_thread.callback.Remove(); }

STALLWATCH_HOT void AfterBackwardResumeScopes(bool has_raised) {
  if (stage.load(std::memory_order_relaxed) != Stage::kBuiltins) ResumeCallback(has_raised);
}

STALLWATCH_HOT void EndAbandonedScopes() {
  while (on_thread.open_count > 0 && on_thread.open[on_thread.open_count - 1].handle->references == 1)
    EndInnermost();
}

void ResetScopesAfterFork() { on_thread.open_count = 0; }

}  // namespace stallwatch::shim
