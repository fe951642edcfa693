#include "shim/hooks/torch/module_calls.h"

#include <algorithm>
#include <ranges>

#include "shim/events/boundaries.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/inference_threads.h"
#include "shim/hooks/torch/leading_model.h"
#include "shim/hooks/torch/memory/module_names.h"
#include "shim/hooks/torch/models.h"
#include "shim/hooks/torch/module_tree.h"
#include "shim/hooks/torch/scopes.h"
#include "shim/hooks/torch/status.h"
#include "shim/hooks/torch/step_profile.h"
#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kModuleSampleInterval = 250 * kMillisecond;
// Between boundaries, the clock is read at one call in this many. A prime comes to each of a loop's calls in
// turn.
constexpr uint64_t kCallsForEachClockReading = 31;
constexpr size_t kMaxFrameAddresses = 16;
constexpr uint32_t kFirstMaxOtherCalls = 8;
// One line can reach the hook at slightly different depths, as when `sum` takes its first item by another
// path. A nested call adds a whole turn of the interpreter, which takes more than this.
constexpr uintptr_t kStackSlackBytes = 192;
// After this long without a boundary, the job may be calling its model from deeper in the C stack than
// before.
constexpr uint64_t kMaxTimeAtOneDepth = 250 * kMillisecond;
// A process that has called a model this often may run inference, and waits for its summary as it exits.
constexpr uint64_t kCallsThatEarnSummary = 3;

// The GIL guards these.
constinit uint64_t module_calls = 0;
constinit uint64_t next_module_sample_ns = 0;
constinit uint64_t last_sequence_number = UINT64_MAX;

// The module whose call began the pass. Another call of it is the next batch of a job without a loader, or
// the next action of a policy. Until the job trains, leading_model.h chooses among the modules that are
// models.
struct LeadingCall {
  uint64_t module = 0;
  // A module that it calls runs deeper in the C stack, and so at a lower address. Comparing with this address
  // is all that those calls cost.
  uintptr_t stack_address = 0;
  uint32_t other_calls = 0;
  uint32_t max_other_calls = 0;
};
constinit LeadingCall leading_call;
constinit uint64_t marked_calls = 0;
// This address is only compared, since the module may have gone.
constinit uint64_t module_in_training = 0;
// A loop that only calls its model once for each backward pass is spared a look at the model's mode.
constinit bool has_other_calls = false;

// `len(tensor)` and others come through the same hook as a module call, but not from this function.
constinit LastingFunction module_call("", "_call_impl");

// Some versions run a compiled graph as a module, also an optimizer's. Such a call is no forward pass.
STALLWATCH_COLD bool IsGraphModuleCall() {
  PythonFrame frames[3];
  return std::ranges::any_of(WalkOwnStack(frames), [](const PythonFrame& frame) {
    return FileContains(frame, "/fx/graph_module.py");
  });
}

STALLWATCH_COLD bool HasPythonCaller() {
  PythonFrame caller[1];
  return !WalkOwnStack(caller).empty();
}

// The leading module may have run only once, as a step of set-up. It therefore gives way to another after
// some calls. Their number doubles each time, so that a loop over any number of modules comes round at last.
void NoteCallOfOtherModule(uint64_t module) {
  ++leading_call.other_calls;
  if (leading_call.other_calls < leading_call.max_other_calls) return;
  leading_call = {module, leading_call.stack_address, 0, 2 * leading_call.max_other_calls};
}

void CountMarkedCall() {
  ProfileAtModelCall();
  ++marked_calls;
  if (marked_calls == kCallsThatEarnSummary && shared_process->is_loader_worker.load() == 0) NoteTraining();
  // A job that trains has its status taken before backward.
  if (!HasTrained() && marked_calls >= kCallsThatEarnSummary && shared_process->is_loader_worker.load() == 0)
    RecordStatusNowAndThen(LastBoundaryNs());
}

// Returns a flag if the module that was last called in training mode is now in eval mode.
STALLWATCH_COLD uint32_t LookAtMode(uint64_t module, bool with_grad) {
  if (module == 0) return 0;
  const Object training = Object::Borrow(reinterpret_cast<PyObject*>(module)).Attribute("training");
  if (training.IsTrue() && with_grad) module_in_training = module;
  return training.IsFalse() && module == module_in_training ? wire::kEvalMode : 0U;
}

void MarkLeadingCall(bool with_grad, uint32_t flags) {
  MarkForward(with_grad, flags);
  CountMarkedCall();
}

bool MayBeOutermost(uintptr_t stack_address) {
  return stack_address + kStackSlackBytes >= leading_call.stack_address;
}

// Returns false if the call is left to MarkCall: the job has yet to call any model, or the module is unknown.
[[gnu::noinline]] bool MarkCallBeforeTraining(uintptr_t stack_address) {
  const ForwardMark mark = LastForwardMark();
  const bool with_grad = torch.grad_enabled();
  const bool continues_pass = mark == (with_grad ? ForwardMark::kWithGrad : ForwardMark::kWithoutGrad);
  if (HasLeadingModel() && continues_pass && !MayBeOutermost(stack_address) && !HasBuiltModel()) return true;
  const uint64_t frame = module_call.FindFrame(1);
  if (frame == 0) return HasLeadingModel() && continues_pass;
  const uint64_t module = SelfOf(frame);
  if (module == 0) return false;
  const bool is_model = IsModel(module);
  if (!is_model && (!HasLeadingModel() || CountOpenCalls() != 1)) return HasLeadingModel();
  if (is_model) NoteClaimOfSteppingThread();
  const uint32_t flags = is_model ? NoteModelCall(module) : NoteCallWithoutWeights(module);
  if (is_model && IsLeadingModel(module)) leading_call = {module, stack_address, 0, kFirstMaxOtherCalls};
  if (flags != 0 || !continues_pass) MarkLeadingCall(with_grad, flags);
  return true;
}

bool IsInsideTrainingPass(uintptr_t stack_address) {
  return STALLWATCH_USUALLY(LastForwardMark() == ForwardMark::kWithGrad) &&
         STALLWATCH_USUALLY(!MayBeOutermost(stack_address)) && STALLWATCH_USUALLY(HasTrained());
}

void MarkCall(uintptr_t stack_address) {
  const ForwardMark mark = LastForwardMark();
  if (IsInsideTrainingPass(stack_address)) return;
  // A module that a loader calls is a transform, and one that backward calls is being recomputed.
  if (IsInScope(wire::kInData) || IsInScope(wire::kInBackward)) [[unlikely]] {
    return;
  }
  const bool is_compiled = IsInScope(wire::kInCompiled);
  if (!HasTrained() && !is_compiled && MarkCallBeforeTraining(stack_address)) return;
  const bool with_grad = torch.grad_enabled();
  if (!with_grad && mark == ForwardMark::kWithGrad) [[unlikely]] {
    return;
  }
  const bool continues_pass = mark == (with_grad ? ForwardMark::kWithGrad : ForwardMark::kWithoutGrad);
  if (continues_pass && (!MayBeOutermost(stack_address) || is_compiled)) [[unlikely]] {
    return;
  }
  const uint64_t frame = module_call.FindFrame(1);
  if (frame == 0 && (continues_pass || HasPythonCaller())) return;
  if (is_compiled) [[unlikely]] {
    if (with_grad || !IsGraphModuleCall()) MarkForward(with_grad, /*flags=*/0);
    if (!HasTrained()) NoteClaimOfSteppingThread();
    return;
  }

  const uint64_t module = frame != 0 ? SelfOf(frame) : 0;
  if (module == 0 && !HasTrained()) NoteClaimOfSteppingThread();
  const bool is_same_module = module != 0 && module == leading_call.module;
  if (continues_pass && !is_same_module) [[unlikely]] {
    return NoteCallOfOtherModule(module);
  }
  leading_call = {module, stack_address, 0,
                  is_same_module ? leading_call.max_other_calls : kFirstMaxOtherCalls};
  has_other_calls |= continues_pass || !with_grad;
  const bool looks_at_mode = has_other_calls || module_in_training == 0;
  MarkLeadingCall(with_grad, (is_same_module ? wire::kSameModule : 0U) |
                                 (looks_at_mode ? LookAtMode(module, with_grad) : 0U));
}

bool IsModuleCall(const PythonFrame& frame) {
  return (FunctionIs(frame, "_wrapped_call_impl") || FunctionIs(frame, "_call_impl")) &&
         FileContains(frame, "/nn/modules/module.py");
}

STALLWATCH_COLD void SampleModuleCall(uint64_t now_ns) {
  if (!torch.grad_enabled() || IsInScope(wire::kInData) || IsInScope(wire::kInBackward)) return;
  if (module_call.FindFrame(1) == 0) return;
  next_module_sample_ns = now_ns + kModuleSampleInterval;
  // Gradients are on, but no graph is being built: this is a loss or a metric on a validation's outputs.
  const uint64_t sequence_number = torch.next_sequence_number();
  if (sequence_number == last_sequence_number) return;
  last_sequence_number = sequence_number;
  const bool has_optimizer = HasOptimizer();
  const Recording recording;
  if (!recording) return;
  const std::span<const PythonFrame> frames = WalkOwnStack(recording.scratch().frames);
  const auto from_outside = std::views::reverse(frames);
  const auto outermost = std::ranges::find_if(from_outside, IsModuleCall);
  if (outermost == from_outside.end()) return;
  const Object module = Object::Borrow(reinterpret_cast<PyObject*>(FirstArgument(*outermost)));
  const bool training = !module.Attribute("training").IsFalse();
  const std::span<const PythonFrame> callers = frames.last(outermost - from_outside.begin());
  const uint64_t stack = CaptureOuterStack(recording, callers);
  if (stack == 0) return;
  recording.Write().ModuleCall(
      {.stack = stack,
       .training = training,
       .calls = module_calls,
       .has_optimizer = has_optimizer,
       .frames = {recording.scratch().frames, std::min(callers.size(), kMaxFrameAddresses)}});
}

STALLWATCH_COLD void ProfileModuleCall() {
  if (IsInScope(wire::kInData) || IsInScope(wire::kInBackward)) return;
  if (const uint64_t frame = module_call.FindFrame(1); frame != 0) NoteModuleInProfile(frame);
}

STALLWATCH_COLD void NameCalledModule() {
  if (const uint64_t frame = module_call.FindFrame(1); frame != 0) NameModulesIfUnknown(frame);
}

STALLWATCH_COLD bool TakesOverAtCall() {
  const uint64_t frame = module_call.FindFrame(1);
  if (frame == 0 || IsInsideBackwardPass() || !TakeOverForInference(SelfOf(frame), module_calls))
    return false;
  // A pass that this thread began when it last had the role is long over.
  ForgetForwardMark();
  return true;
}

}  // namespace

uint32_t NoteCompiledCall() {
  // Nothing tells one compiled function from another here, so they all count as one model.
  constexpr uint64_t kCompiledCode = 1;
  if (HasTrained() || !IsSteppingThread() || IsInScope(wire::kInData) || CountOpenCalls() != 0) return 0;
  NoteClaimOfSteppingThread();
  const uint32_t flags = NoteModelCall(kCompiledCode);
  if (flags != 0) CountMarkedCall();
  return flags;
}

STALLWATCH_HOT bool CountInnerCall(uintptr_t stack_address) {
  if (!IsSteppingThread() || !IsInsideTrainingPass(stack_address) ||
      (module_calls + 1) % kCallsForEachClockReading == 0 || wants_module_calls ||
      wants_module_names.load(std::memory_order_relaxed)) [[unlikely]] {
    return false;
  }
  ++module_calls;
  return true;
}

STALLWATCH_HOT [[gnu::flatten]] void NoteModuleCall(uintptr_t stack_address) {
  if (!IsSteppingThread() && (HasTrained() || !TakesOverAtCall())) return;
  MarkCall(stack_address);
  if (wants_module_calls) [[unlikely]] {
    ProfileModuleCall();
  }
  if (wants_module_names.load(std::memory_order_relaxed)) NameCalledModule();
  ++module_calls;
  uint64_t now_ns = LastBoundaryNs();
  if (module_calls % kCallsForEachClockReading == 0) [[unlikely]] {
    now_ns = NowNs();
  }
  if (!HasTrained() && now_ns - LastBoundaryNs() > kMaxTimeAtOneDepth && HasLeadingModel())
    leading_call.stack_address = 0;
  if (now_ns >= next_module_sample_ns) SampleModuleCall(now_ns);
}

}  // namespace stallwatch::shim
