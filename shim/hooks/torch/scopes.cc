#include "shim/hooks/torch/scopes.h"

#include <bit>
#include <string_view>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/loader.h"
#include "shim/hooks/torch/weights.h"
#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// The outermost open scope of each kind. Its address tells its end from that of a scope inside it, and costs
// less than asking for its name again.
struct OpenScopes {
  const RecordFunction* data = nullptr;
  const RecordFunction* update = nullptr;
  const RecordFunction* zero_grad = nullptr;
};

STALLWATCH_THREAD_LOCAL OpenScopes open_scopes;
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

[[gnu::always_inline]] inline void BeginScope(const RecordFunction& function, const RecordFunction*& open,
                                              wire::Flag flag, wire::Event event) {
  // A prefetching thread's batches are not the training loop's wait for data.
  const bool concerns_thread =
      IsSteppingThread() || (flag != wire::kInData && shared_process != nullptr && !IsInsideBackwardPass());
  if (!concerns_thread || IsInScope(flag)) [[unlikely]] {
    return;
  }
  open = &function;
  EnterScope(flag, event);
}

STALLWATCH_HOT NoContext OnScopeBegin(const RecordFunction& function) {
  const char* const text = torch.name(&function);
  const std::string_view name = STALLWATCH_USUALLY(text != nullptr) ? text : "";
  if (BeginsWith(name, "Optimizer.step#")) {
    BeginScope(function, open_scopes.update, wire::kInOptimizer, wire::Event::kOptimizerBegin);
  } else if (BeginsWith(name, "Optimizer.zero_grad#")) {
    BeginScope(function, open_scopes.zero_grad, wire::kInZeroGrad, wire::Event::kZeroGradBegin);
  } else if (BeginsWith(name, "enumerate(DataLoader)#")) {
    BeginScope(function, open_scopes.data, wire::kInData, wire::Event::kDataBegin);
  }
  return {};
}

// A scope may end without the GIL, and finalisation frees the frames of daemon threads.
bool MayReadFrames() { return STALLWATCH_USUALLY(py.Py_IsInitialized() != 0); }

void EndUpdate(uint64_t optimizer) {
  LeaveScope(wire::kInOptimizer, wire::Event::kOptimizerEnd, /*flags=*/0, optimizer);
  NoteUpdate();
}

void EndBatch() {
  const bool gives_no_batch = GivesNoBatch();
  LeaveScope(wire::kInData, wire::Event::kDataEnd, gives_no_batch ? wire::kNoBatch : 0U);
  if (IsSteppingThread()) DescribeLoaderNowAndThen(LastBoundaryNs(), gives_no_batch);
}

// PyTorch also calls this for a scope that was open when the callback was removed.
STALLWATCH_HOT [[gnu::flatten]] void OnScopeEnd(const RecordFunction& function, void*) {
  if (&function == open_scopes.update) {
    open_scopes.update = nullptr;
    if (MayReadFrames()) EndUpdate(IdentifyOptimizer());
  } else if (&function == open_scopes.zero_grad) {
    open_scopes.zero_grad = nullptr;
    LeaveScope(wire::kInZeroGrad, wire::Event::kZeroGradEnd);
  } else if (&function == open_scopes.data) {
    open_scopes.data = nullptr;
    if (MayReadFrames()) EndBatch();
  }
}

// The thread has no callback yet, so it has missed the start of any update that it is in.
STALLWATCH_COLD void CatchUpWithUpdate() {
  if (!torch.has_callbacks || shared_process == nullptr) return;
  if (IsInScope(wire::kInBackward) || IsInsideBackwardPass()) return;
  const uint64_t optimizer = IdentifyOptimizer();
  if (optimizer == 0) return;
  WatchScopes();
  EnterScope(wire::kInOptimizer, wire::Event::kOptimizerBegin);
  EndUpdate(optimizer);
}

void ResetScopes() { open_scopes = {}; }
STALLWATCH_ADD_HANDLER(after_fork, ResetScopes)

}  // namespace

STALLWATCH_HOT void WatchScopes() { scope_callback.Add(RecordScope::kUser, OnScopeBegin, OnScopeEnd); }

STALLWATCH_HOT void PauseScopes() { scope_callback.Remove(); }

STALLWATCH_HOT void WatchScopesIfUpdating() {
  if (!scope_callback.added()) CatchUpWithUpdate();
}

bool HasOptimizer() {
  static constinit bool found = false;
  static constinit uint64_t calls = 0;
  if (found) [[likely]] {
    return true;
  }
  ++calls;
  // The search is repeated ever more rarely, for the sake of loops that have no optimizer.
  if (std::has_single_bit(calls)) found = SearchOptimizers();
  return found;
}

}  // namespace stallwatch::shim
