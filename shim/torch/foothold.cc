#include "shim/torch/foothold.h"

#include <cstdio>
#include <utility>

#include "shim/core/complaint.h"
#include "shim/core/real_symbol.h"
#include "shim/core/step_clock.h"
#include "shim/core/thread.h"
#include "shim/libc/waits.h"
#include "shim/nvtx/injection.h"
#include "shim/python/api.h"
#include "shim/python/audit_hook.h"
#include "shim/python/own_stack.h"
#include "shim/torch/api.h"
#include "shim/torch/builtin_hooks.h"
#include "shim/torch/missing_hooks.h"
#include "shim/torch/scope_hooks.h"

namespace stallwatch::shim {
namespace {

std::string_view Before(std::string_view text, size_t end) {
  return {text.data(), end < text.size() ? end : text.size()};
}

void RecordEnvironment(const Object& module, std::string_view version) {
  const Recording recording;
  if (!recording) return;
  const std::string_view python = py.Py_GetVersion();
  const Object file = module.Attribute("__file__");
  recording.Write().Versions(Before(python, python.find(' ')), version,
                             Before(file.Text(), file.Text().rfind('/')),
                             static_cast<bool>(Object::Module("torch._C").Attribute("_cuda_getDeviceCount")));
  ExpectHook(EnableStacks(),
             "Python's frames (findings have no lines, and compiling counts as other phases)");
}

}  // namespace

void StartWatchingTorch() {
  static constinit bool started = false;
  if (std::exchange(started, true)) return;
  if (const char* missing = LoadPythonApi()) {
    HoldComplaint("not watching: this Python lacks %s", missing);
    Complain();
    return;
  }
  const Object module = Object::Module("torch");
  const Object version = module.Attribute("__version__");
  LoadTorchApi();
  // With neither of these no step would be seen, and so nothing would ever be said.
  if (!HookBackward() && !torch.has_callbacks) {
    HoldComplaint("not watching: PyTorch %s is unknown to this stallwatch", version.Text().data());
    Complain();
    return;
  }
  if (!StartSession()) return;
  PrepareStepClock();
  BecomeSteppingThread(reinterpret_cast<uint64_t>(py.PyGILState_GetThisThreadState()));
  py.Py_AtExit(FinishSessionSoon);
  RecogniseGilWaits(reinterpret_cast<void*>(py.PyGILState_Ensure));
  AddAuditHook();
  RecordEnvironment(module, version.Text());
  HookOtherBuiltins();
  WatchScopes();
  WatchNvtx();
}

}  // namespace stallwatch::shim

// PyTorch calls this during `import torch`, with the GIL held and torch._C built.
STALLWATCH_EXPORT void libshm_init(const char* manager_path) {
  static constinit stallwatch::shim::RealFunction<void(const char*)> real("_Z11libshm_initPKc");
  if (auto* function = real.Get()) function(manager_path);
  stallwatch::shim::StartWatchingTorch();
}
