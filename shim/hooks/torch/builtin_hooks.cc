#include "shim/hooks/torch/builtin_hooks.h"

#include <algorithm>
#include <cstring>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/events/garbage.h"
#include "shim/events/training_threads.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/constructions.h"
#include "shim/hooks/torch/dispatch_keys.h"
#include "shim/hooks/torch/loss.h"
#include "shim/hooks/torch/memory/allocator_hooks.h"
#include "shim/hooks/torch/memory/block_place.h"
#include "shim/hooks/torch/missing_hooks.h"
#include "shim/hooks/torch/module_calls.h"
#include "shim/hooks/torch/scopes.h"
#include "shim/hooks/torch/status.h"
#include "shim/hooks/torch/step_profile.h"
#include "shim/hooks/torch/weights.h"
#include "shim/python/builtin_swap.h"
#include "shim/python/imports.h"
#include "shim/python/in_place.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

constexpr std::string_view kModuleCalls = "module calls (validation may count as other time)";

constinit BuiltinFunction* real_run_backward = nullptr;
constinit BuiltinFunction* real_get_tracing_state = nullptr;
constinit BuiltinFunction* real_is_tracing = nullptr;
constinit BuiltinFunction* real_set_grad_enabled = nullptr;
constinit BuiltinFunction* real_update_scale = nullptr;
constinit BuiltinFunction* real_set_eval_frame = nullptr;
constinit BuiltinFunction* real_get_device_count = nullptr;
constinit BuiltinFunction* real_set_worker_signal_handlers = nullptr;

constinit uint64_t backward_passes = 0;
constinit bool has_accumulated_gradients = false;
STALLWATCH_THREAD_LOCAL uint64_t compiled_entry_frame = 0;

// The compiler traces backward passes on fake tensors. A dispatch mode alone may be the user's.
STALLWATCH_COLD bool IsCompilerTracing() {
  const Recording recording;
  return recording &&
         std::ranges::any_of(WalkOwnStack(recording.scratch().frames), [](const PythonFrame& frame) {
           return FileContains(frame, "/_aot_autograd/") || FileContains(frame, "/proxy_tensor.py") ||
                  FileContains(frame, "/aot_autograd.py") || FileContains(frame, "/_dynamo/convert_frame.py");
         });
}

bool CreatesGraph(PyObject* arguments) {
  constexpr int64_t kCreateGraphPosition = 3;
  return TupleItem(arguments, kCreateGraphPosition) == py._Py_TrueStruct;
}

// `autograd.grad` always names the tensors whose gradients it wants, and `backward` seldom does.
bool NamesInputs(PyObject* arguments) {
  constexpr int64_t kInputsPosition = 4;
  PyObject* const inputs = TupleItem(arguments, kInputsPosition);
  return !IsEmptyTuple(inputs);
}

// `autograd.grad` hands its gradients back, where `backward` adds them to `.grad`.
[[gnu::noinline]] bool ReturnsGradients(PyObject* keywords) {
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (int64_t position = 0;
       keywords != nullptr && py.PyDict_Next(keywords, &position, &name, &value) != 0;) {
    if (value == py._Py_FalseStruct && TextInPlace(name) == "accumulate_grad") return true;
  }
  return false;
}

// Whether this PyTorch's modules call a builtin that is hooked. A hook that is set but never called would
// fail unseen. This cannot be tested when the hooks are set, since torch.nn is yet to be imported then.
bool ModuleCallsReachHook() {
  const Object code =
      Object::Module("torch.nn.modules.module").Attribute("Module").Attribute("_call_impl").Code();
  const Object names = code.Attribute("co_names");
  for (int64_t index = 0; index < names.Size(); ++index) {
    const Object name = names.Item(index);
    if (name.Text() == "_is_tracing") return real_is_tracing != nullptr;
    if (name.Text() == "_get_tracing_state") return real_get_tracing_state != nullptr;
  }
  return false;
}

STALLWATCH_COLD void FinishSelfTest() {
  ExpectHook(ModuleCallsReachHook(), kModuleCalls);
  ExpectHook(WatchGarbageCollector(), "garbage collections");
  GuardFramesAtExit();
  ExpectHook(SeesHostBlocks(), "the host's allocator (who holds the host's memory is unknown)");
  RecordMissingHooks();
}

// Returns whether the pass that begins is the job's own, and not part of another pass or of making a batch.
bool BeginBackward() {
  NoteTraining();
  if (shared_process == nullptr || IsInScope(wire::kInData) || IsInScope(wire::kInBackward)) [[unlikely]] {
    return false;
  }
  if (!IsSteppingThread() && IsInsideBackwardPass()) return false;
  if (STALLWATCH_USUALLY(torch.dispatch_modes != nullptr) && torch.dispatch_modes() != 0 &&
      IsCompilerTracing())
    return false;
  ConsiderTakingOver();
  return true;
}

STALLWATCH_HOT void CountLargeGraph() {
  constexpr uint64_t kFactor = 5;
  static constinit uint64_t numbered_before = 0;
  static constinit uint64_t nodes_before = 0;
  const uint64_t numbered = torch.next_sequence_number();
  const uint64_t nodes = numbered - numbered_before;
  if (nodes > kFactor * nodes_before && backward_passes > 1) [[unlikely]] {
    Count(wire::kLargeGraphs, 1);
  }
  numbered_before = numbered;
  nodes_before = nodes;
}

// Returns a flag that says whether the weights have changed, or 0.
STALLWATCH_HOT uint32_t LookBeforeBackward(PyObject* root, uint32_t flags) {
  ++backward_passes;
  PublishDispatchKeys();
  if (backward_passes == 1) FinishSelfTest();
  RecordFailedImports();
  CountLargeGraph();
  const uint64_t now_ns = LastBoundaryNs();
  RecordStatusNowAndThen(now_ns);
  if ((flags & wire::kCreatesGraph) != 0) [[unlikely]] {
    return 0;
  }
  // Beside `backward`, `autograd.grad` is for an attack or a saliency map, and its root is no loss.
  const bool returns_gradients = (flags & wire::kReturnsGradients) != 0;
  has_accumulated_gradients |= !returns_gradients;
  if (STALLWATCH_USUALLY(!returns_gradients) || !has_accumulated_gradients) WatchLoss(root, now_ns);
  return STALLWATCH_USUALLY((flags & wire::kHasOptimizer) != 0) ? WatchWeights(root, now_ns) : 0;
}

STALLWATCH_HOT [[gnu::flatten]] PyObject* RunBackward(void* engine, void* arguments, void* keywords,
                                                      void* unused) {
  if (!BeginBackward()) [[unlikely]] {
    return real_run_backward(engine, arguments, keywords, unused);
  }
  uint32_t flags = 0;
  if (CreatesGraph(static_cast<PyObject*>(arguments))) flags |= wire::kCreatesGraph;
  if (NamesInputs(static_cast<PyObject*>(arguments)) && ReturnsGradients(static_cast<PyObject*>(keywords)))
    flags |= wire::kReturnsGradients;
  if (STALLWATCH_USUALLY(torch.has_callbacks) && HasOptimizer()) flags |= wire::kHasOptimizer;
  PyObject* const root = TupleItem(TupleItem(static_cast<PyObject*>(arguments), 0), 0);
  const uint32_t of_weights = IsSteppingThread() ? LookBeforeBackward(root, flags) : 0;
  EnterScope(wire::kInBackward, wire::Event::kBackwardBegin, flags | of_weights);
  PauseScopes();
  ProfileBeforeBackward();

  PyObject* const result = real_run_backward(engine, arguments, keywords, unused);

  ProfileAfterBackward((flags & wire::kCreatesGraph) != 0);
  WatchScopes();
  LeaveScope(wire::kInBackward, wire::Event::kBackwardEnd, flags);
  return result;
}

// This is apart so that the usual way through HookModuleCall has no registers to save.
STALLWATCH_HOT [[gnu::noinline, gnu::flatten]] PyObject* NoteCallAndGoOn(void* a, void* b, void* c, void* d,
                                                                         BuiltinFunction* real,
                                                                         uintptr_t stack_address) {
  NoteModuleCall(stack_address);
  return real(a, b, c, d);
}

// Every call of an nn.Module first calls one of two builtins, depending on PyTorch's version.
template <BuiltinFunction** real>
STALLWATCH_HOT [[gnu::flatten]] PyObject* HookModuleCall(void* a, void* b, void* c, void* d) {
  const auto stack_address = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (STALLWATCH_USUALLY(CountInnerCall(stack_address))) return (*real)(a, b, c, d);
  return NoteCallAndGoOn(a, b, c, d, *real, stack_address);
}

// An optimizer turns gradients off before it changes the weights.
STALLWATCH_HOT [[gnu::flatten]] PyObject* SetGradEnabled(void* a, void* b, void* c, void* d) {
  WatchScopesIfUpdating();
  return real_set_grad_enabled(a, b, c, d);
}

// A GradScaler calls this builtin also when it has skipped the optimizer.
PyObject* UpdateScale(void* a, void* b, void* c, void* d) {
  PyObject* const result = real_update_scale(a, b, c, d);
  MarkBoundary(wire::Event::kScalerUpdate);
  NoteUpdate();
  return result;
}

uint64_t FrameThatSetsEvalFrame() {
  PythonFrame frames[2];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    if (!FunctionIs(frame, "_maybe_set_eval_frame")) return frame.address;
  }
  return 0;
}

// A compiled function sets Dynamo's callback on entry and clears it on exit, from one frame. Other frames
// clear and restore it in between, around each graph.
STALLWATCH_COLD void NoteEvalFrame(bool sets) {
  if (sets && compiled_entry_frame == 0 && (IsSteppingThread() || TrainsUntimed())) {
    compiled_entry_frame = FrameThatSetsEvalFrame();
    if (compiled_entry_frame != 0)
      EnterScope(wire::kInCompiled, wire::Event::kCompiledBegin, NoteCompiledCall());
  } else if (!sets && compiled_entry_frame == FrameThatSetsEvalFrame()) {
    compiled_entry_frame = 0;
    LeaveScope(wire::kInCompiled, wire::Event::kCompiledEnd);
  }
}

// `zero_grad` clears the callback too, even in jobs that compile nothing, so this must be quick.
STALLWATCH_HOT PyObject* SetEvalFrame(void* module, void* callback, void* c, void* d) {
  const bool sets = callback != py._Py_NoneStruct;
  if (sets || compiled_entry_frame != 0) NoteEvalFrame(sets);
  return real_set_eval_frame(module, callback, c, d);
}

// PyTorch asks CUDA only once, so only here can every caller be seen.
PyObject* GetDeviceCount(void* a, void* b, void* c, void* d) {
  // The device is chosen before training, while optimizers go on asking in every step.
  constexpr int kMaxQueries = 256;
  static constinit int queries = 0;
  PyObject* const result = real_get_device_count(a, b, c, d);
  if (result == nullptr || backward_passes > 0 || queries >= kMaxQueries) return result;
  if (GpusAreHiddenOnPurpose()) return result;
  if (const Recording recording; recording) {
    ++queries;
    const uint64_t stack = CaptureStack(recording);
    recording.Write().CudaQuery(stack, Object::Borrow(result).Integer());
  }
  return result;
}

// A loader's worker calls this first, and may die before a sample has shown what it is.
PyObject* SetWorkerSignalHandlers(void* a, void* b, void* c, void* d) {
  if (shared_process != nullptr) shared_process->is_loader_worker.store(1, std::memory_order_relaxed);
  return real_set_worker_signal_handlers(a, b, c, d);
}

void ResetBuiltinHooks() {
  backward_passes = 0;
  compiled_entry_frame = 0;
}
STALLWATCH_ADD_HANDLER(after_fork, ResetBuiltinHooks)

}  // namespace

bool HookBackward() {
  const Object engine = Object::Module("torch._C").Attribute("_ImperativeEngine");
  ExpectHook(SwapBuiltin(engine, "run_backward", RunBackward, real_run_backward,
                         MethodDefinition::kTupleAndKeywords),
             "backward (only an optimizer's updates are steps, and forward and backward are not told apart)");
  return real_run_backward != nullptr;
}

void HookOtherBuiltins() {
  const Object core = Object::Module("torch._C");
  SwapBuiltin(core, "_get_tracing_state", HookModuleCall<&real_get_tracing_state>, real_get_tracing_state);
  SwapBuiltin(core, "_is_tracing", HookModuleCall<&real_is_tracing>, real_is_tracing);
  ExpectHook(SwapBuiltin(core, "_set_grad_enabled", SetGradEnabled, real_set_grad_enabled),
             "an optimizer on a thread of its own (its updates count as hand-written)");
  ExpectHook(
      SwapBuiltin(core.Attribute("_VariableFunctions"), "_amp_update_scale_", UpdateScale, real_update_scale),
      "GradScaler (a skipped update is not counted as a step)");
  if (const Object eval_frame = core.Attribute("_dynamo").Attribute("eval_frame")) {
    ExpectHook(SwapBuiltin(eval_frame, "set_eval_frame", SetEvalFrame, real_set_eval_frame,
                           MethodDefinition::kOneArgument),
               "torch.compile (a compiled optimizer's steps are not counted)");
  }
  WatchGarbageCollector();
  HookTensorData();
  ExpectHook(HookScalarReads(), "`.item()` (a NaN loss on a GPU goes unseen)");
  HookAnomalyMode();
  ExpectHook(HookConstructions(),
             "new optimizers (a worker that waits for its next task may count as stuck)");
  // Without this hook, stack samples tell a loader's worker from other processes.
  SwapBuiltin(core, "_set_worker_signal_handlers", SetWorkerSignalHandlers, real_set_worker_signal_handlers);
  // A build without CUDA does not have this builtin.
  SwapBuiltin(core, "_cuda_getDeviceCount", GetDeviceCount, real_get_device_count);
  // Where backward is hooked, its first pass records the missing hooks, once the last of them has been
  // tested.
  if (real_run_backward == nullptr) {
    ExpectHook(real_get_tracing_state != nullptr || real_is_tracing != nullptr, kModuleCalls);
    RecordMissingHooks();
  }
}

}  // namespace stallwatch::shim
