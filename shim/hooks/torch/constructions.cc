#include "shim/hooks/torch/constructions.h"

#include "shim/core/handlers.h"
#include "shim/hooks/torch/inference_threads.h"
#include "shim/hooks/torch/leading_model.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/python/builtin_swap.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// A large model has thousands of parameters, whose records would fill the ring. One tells where it is made.
constexpr uint64_t kParameterInterval = 20 * kMillisecond;

constinit BuiltinFunction* real_log_api_usage = nullptr;
constinit BuiltinFunction* real_make_subclass = nullptr;
constinit uint64_t next_parameter_ns = 0;  // The GIL guards it.

void RecordConstruction(uint64_t optimizer) {
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStack(recording);
    recording.Write().Construction(stack, optimizer);
  }
}

bool FindCaller(std::string_view file, std::string_view function, PythonFrame& caller) {
  return !WalkOwnStack({&caller, 1}).empty() && FunctionIs(caller, function) && FileContains(caller, file);
}

// Every optimizer's constructor calls `torch._C._log_api_usage_once`.
PyObject* LogApiUsage(void* a, void* b, void* c, void* d) {
  if (PythonFrame caller; FindCaller("/optim/optimizer.py", "__init__", caller)) {
    ++optimizers_made;
    RecordConstruction(FirstArgument(caller));
  }
  return real_log_api_usage(a, b, c, d);
}

void NoteParameter() {
  if (!HasTrained()) NoteNewParameter();
  if (NowNs() < next_parameter_ns) return;
  next_parameter_ns = NowNs() + kParameterInterval;
  RecordConstruction(/*optimizer=*/0);
}

// Every parameter comes from `Tensor._make_subclass`, also one that is copied or unpickled.
PyObject* MakeSubclass(void* a, void* b, void* c, void* d) {
  if (PythonFrame caller; FindCaller("/nn/parameter.py", "__new__", caller)) NoteParameter();
  return real_make_subclass(a, b, c, d);
}

void ResetConstructions() { next_parameter_ns = 0; }
STALLWATCH_ADD_HANDLER(after_fork, ResetConstructions)

}  // namespace

bool HookConstructions() {
  MethodDefinition* const make_subclass = DefinitionOf(TensorBaseType().Attribute("_make_subclass"));
  return make_subclass != nullptr && SwapDefinition(*make_subclass, MakeSubclass, real_make_subclass) &&
         SwapBuiltin(Object::Module("torch._C"), "_log_api_usage_once", LogApiUsage, real_log_api_usage);
}

}  // namespace stallwatch::shim
