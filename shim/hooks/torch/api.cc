#include "shim/hooks/torch/api.h"

#include <algorithm>
#include <span>

#include "shim/core/real_symbol.h"
#include "shim/events/training_threads.h"
#include "shim/hooks/torch/missing_hooks.h"

namespace stallwatch::shim {

STALLWATCH_HOT_TABLE constinit TorchApi torch;

namespace {

// Mirrors the start of at::StepCallbacks: a small vector of pairs of functions, which here owns no memory.
struct StepCallbacks {
  ~StepCallbacks() { begin = nullptr; }  // With a destructor it is returned in place, as PyTorch's is.

  const uintptr_t* begin;
  uint32_t size;
  uint32_t capacity;
  uintptr_t room[64];
};

NoContext TrialStart(const RecordFunction&) { return {}; }
void TrialEnd(const RecordFunction&, void*) {}

// Whether PyTorch reads the shim's mirror of its struct as it is meant: as these two functions, for this
// scope alone.
bool CallbacksRegister() {
  StepCallbacks (*callbacks_for)(RecordScope) = nullptr;
  if (!FindRealFunction("_ZN2at16getStepCallbacksENS_11RecordScopeE", callbacks_for)) return false;
  const auto is_called_for = [&](RecordScope scope) {
    const uintptr_t pair[] = {reinterpret_cast<uintptr_t>(TrialStart), reinterpret_cast<uintptr_t>(TrialEnd)};
    const StepCallbacks found = callbacks_for(scope);
    const bool is_inline = found.begin == found.room && found.size <= std::size(found.room) / 2;
    return is_inline && !std::ranges::search(std::span(found.room, 2 * found.size), pair).empty();
  };
  ThreadCallback trial;
  trial.Add(RecordScope::kUser, TrialStart, TrialEnd);
  const bool registers = !is_called_for(RecordScope::kOperator) && is_called_for(RecordScope::kUser);
  trial.Remove();
  return registers;
}

}  // namespace

void LoadTorchApi() {
  torch.has_callbacks = FindRealFunction("_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE",
                                         torch.add_thread_local_callback) &&
                        FindRealFunction("_ZN2at14removeCallbackEm", torch.remove_callback) &&
                        FindRealFunction("_ZNK2at14RecordFunction4nameEv", torch.name);
  torch.has_callbacks = torch.has_callbacks && CallbacksRegister();
  ExpectHook(
      torch.has_callbacks,
      "loaders, optimizers and autograd nodes (their phases and names are lost, and so is a step's work)");
  if (!FindRealFunction("_ZN2at15sequence_number4peekEv", torch.next_sequence_number)) {
    ExpectHook(false, "the graph's growth (a slow node has no forward line)");
    torch.next_sequence_number = []() -> uint64_t { return 0; };
  }
  if (!FindRealFunction("_ZN3c108GradMode10is_enabledEv", torch.grad_enabled)) {
    ExpectHook(false, "`no_grad` (validation may count as forward)");
    torch.grad_enabled = [] { return true; };
  }
  if (torch.has_callbacks) {
    torch.uncaught_exceptions = reinterpret_cast<int (*)()>(
        FindSymbolBeside(reinterpret_cast<const void*>(torch.name), "_ZSt19uncaught_exceptionsv"));
  }
  FindRealFunction("_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv", torch.dispatch_modes);
  ExpectHook(
      FindRealFunction("_ZN5torch8autograd32get_current_graph_task_exec_infoEv", torch.current_graph_task),
      "the autograd engine's state (threads that train at once lose steps)");
}

bool IsInsideBackwardPass() {
  if (torch.current_graph_task != nullptr) return torch.current_graph_task() != nullptr;
  return SteppingThreadIsInBackwardOrUpdate();
}

void ThreadCallback::Add(RecordScope scope, NoContext (*start)(const RecordFunction&),
                         void (*end)(const RecordFunction&, void*), bool needs_inputs) {
  if (added() || !torch.has_callbacks) [[unlikely]] {
    return;
  }
  RecordFunctionCallback callback{.start = start, .end = end, .needs_inputs = needs_inputs};
  callback.scopes[static_cast<int>(scope)] = true;
  handle_ = torch.add_thread_local_callback(callback);
}

void ThreadCallback::Remove() {
  if (!added()) [[unlikely]] {
    return;
  }
  torch.remove_callback(handle_);
  handle_ = 0;
}

}  // namespace stallwatch::shim
