#include "shim/torch/api.h"

#include <utility>

#include "shim/core/real_symbol.h"

namespace stallwatch::shim {

constinit TorchApi torch;

const char* LoadTorchApi() {
  if (!FindRealFunction("_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE",
                        torch.add_thread_local_callback)) {
    return "at::addThreadLocalCallback";
  }
  if (!FindRealFunction("_ZN2at14removeCallbackEm", torch.remove_callback)) return "at::removeCallback";
  if (!FindRealFunction("_ZNK2at14RecordFunction4nameEv", torch.name)) return "at::RecordFunction::name";
  if (!FindRealFunction("_ZN2at15sequence_number4peekEv", torch.next_sequence_number)) {
    return "at::sequence_number::peek";
  }
  if (!FindRealFunction("_ZN3c108GradMode10is_enabledEv", torch.grad_enabled)) return "c10::GradMode::is_enabled";
  FindRealFunction("_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv", torch.dispatch_modes);
  return nullptr;
}

void ThreadCallback::Add(RecordScope scope, NoContext (*start)(const RecordFunction&),
                         void (*end)(const RecordFunction&, void*)) {
  if (added()) return;
  RecordFunctionCallback callback{.start = start, .end = end};
  callback.scopes[static_cast<int>(scope)] = true;
  handle_ = torch.add_thread_local_callback(callback);
}

void ThreadCallback::Remove() {
  if (added()) torch.remove_callback(std::exchange(handle_, 0));
}

}  // namespace stallwatch::shim
