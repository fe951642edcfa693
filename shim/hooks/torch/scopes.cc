#include "shim/hooks/torch/scopes.h"

#include <bit>
#include <string_view>

#include "shim/events/boundaries.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/inference_threads.h"
#include "shim/hooks/torch/loader.h"
#include "shim/hooks/torch/weights.h"
#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

struct Scope {
  wire::Flag flag;
  wire::Event begin;
  wire::Event end;
};

constexpr Scope kData{wire::kInData, wire::Event::kDataBegin, wire::Event::kDataEnd};
constexpr Scope kUpdate{wire::kInOptimizer, wire::Event::kOptimizerBegin, wire::Event::kOptimizerEnd};
constexpr Scope kZeroGrad{wire::kInZeroGrad, wire::Event::kZeroGradBegin, wire::Event::kZeroGradEnd};

STALLWATCH_THREAD_LOCAL ThreadCallback scope_callback;

// The prefix has a constant size, so this compiles to a few comparisons and no call.
template <size_t size>
[[gnu::always_inline]] inline bool BeginsWith(std::string_view text, const char (&prefix)[size]) {
  return text.size() >= size - 1 && __builtin_memcmp(text.data(), prefix, size - 1) == 0;
}

// The scope's name gives only the class, and a GAN has two of one class. The object is `self` in the
// wrapper that PyTorch puts around every `step`.
uint64_t IdentifyOptimizer() {
  static constinit LastingFunction wrapper("/optim/optimizer.py", "wrapper");
  const uint64_t frame = wrapper.FindFrame(LastingFunction::kDeepest);
  return frame != 0 ? FirstStarArgument(frame) : 0;
}

// An optimizer's constructor wraps its class's `step` and marks it.
STALLWATCH_COLD bool HasInstantiatedSubclass(const Object& type) {
  if (type.Attribute("step").Attribute("hooked").IsTrue()) return true;
  // The call goes through `type`, since a metaclass may have a `__subclasses__` of its own.
  const Object subclasses =
      type ? Object::Borrow(py.PyType_Type).Call("__subclasses__", type.get()) : Object();
  for (int64_t index = 0; index < subclasses.Size(); ++index) {
    if (HasInstantiatedSubclass(subclasses.Item(index))) return true;
  }
  return false;
}

STALLWATCH_COLD bool SearchOptimizers() {
  return HasInstantiatedSubclass(Object::Module("torch.optim").Attribute("Optimizer"));
}

// Returns null for any other scope than the three above.
STALLWATCH_HOT const Scope* Recognise(const RecordFunction& function) {
  const char* const text = torch.name(&function);
  if (text == nullptr) return nullptr;
  const std::string_view name = text;
  if (BeginsWith(name, "enumerate(DataLoader)#")) return &kData;
  if (BeginsWith(name, "Optimizer.step#")) return &kUpdate;
  return BeginsWith(name, "Optimizer.zero_grad#") ? &kZeroGrad : nullptr;
}

STALLWATCH_HOT bool ConcernsThisThread(const Scope& scope) {
  // A prefetching thread's batches are not the training loop's wait for data.
  return IsSteppingThread() || (&scope != &kData && shared_process != nullptr && !IsInsideBackwardPass());
}

STALLWATCH_HOT NoContext OnScopeBegin(const RecordFunction& function) {
  const Scope* const scope = Recognise(function);
  if (scope != nullptr && ConcernsThisThread(*scope)) EnterScope(scope->flag, scope->begin);
  return {};
}

// PyTorch also calls this for a scope that was open when the callback was removed.
STALLWATCH_HOT void OnScopeEnd(const RecordFunction& function, void*) {
  // The callback may run without the GIL, and finalisation frees the frames of daemon threads.
  if (py.Py_IsInitialized() == 0) return;
  const Scope* const scope = Recognise(function);
  if (scope == nullptr || !IsInScope(scope->flag)) return;
  const uint32_t flags = scope == &kData && !HasTrained() && GivesNoBatch() ? wire::kNoBatch : 0U;
  LeaveScope(scope->flag, scope->end, flags, scope == &kUpdate ? IdentifyOptimizer() : 0);
  if (scope == &kUpdate) NoteUpdate();
  if (scope == &kData && !IsInScope(wire::kInData) && IsSteppingThread())
    DescribeLoaderNowAndThen(LastBoundaryNs());
}

}  // namespace

STALLWATCH_HOT void WatchScopes() { scope_callback.Add(RecordScope::kUser, OnScopeBegin, OnScopeEnd); }

STALLWATCH_HOT void PauseScopes() { scope_callback.Remove(); }

STALLWATCH_HOT void WatchScopesIfUpdating() {
  if (scope_callback.added() || !torch.has_callbacks || shared_process == nullptr) return;
  if (IsInScope(wire::kInBackward) || IsInsideBackwardPass()) return;
  const uint64_t optimizer = IdentifyOptimizer();
  if (optimizer == 0) return;
  WatchScopes();
  EnterScope(kUpdate.flag, kUpdate.begin);
  LeaveScope(kUpdate.flag, kUpdate.end, 0, optimizer);
  NoteUpdate();
}

bool HasOptimizer() {
  static constinit bool found = false;
  static constinit uint64_t calls = 0;
  if (found) return true;
  ++calls;
  // The search is repeated ever more rarely, for the sake of loops that have no optimizer.
  if (std::has_single_bit(calls)) found = SearchOptimizers();
  return found;
}

}  // namespace stallwatch::shim
