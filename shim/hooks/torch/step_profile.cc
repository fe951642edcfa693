#include "shim/hooks/torch/step_profile.h"

#include <algorithm>
#include <cstring>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/call_tree.h"
#include "shim/hooks/torch/inference_threads.h"
#include "shim/hooks/torch/line_profile.h"
#include "shim/hooks/torch/module_tree.h"
#include "shim/hooks/torch/node_origins.h"
#include "shim/hooks/torch/operator_arguments.h"
#include "shim/hooks/torch/operator_stack.h"
#include "shim/hooks/torch/spin_lock.h"
#include "shim/hooks/torch/work_report.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// A step may hold a whole validation. After this many operators, nested ones included, the rest are left
// alone.
constexpr uint64_t kMaxOperatorCalls = 200'000;
// A profile of many passes ends early, at the end of a pass, once it has had this many callbacks.
constexpr uint64_t kCallsThatEndLongProfile = 50'000;

struct Profile {
  std::atomic<bool> running;
  // The thread that began the profile. If it ends or stops stepping, the next stepping thread begins another.
  std::atomic<const void*> owner;
  bool awaits_backward;
  bool is_partial;
  uint32_t number;
  uint32_t passes;
  uint32_t passes_for_lines;
  uint32_t passes_for_work;
  uint64_t begin_ns;
  uint64_t operator_calls;
  std::atomic<uint64_t> backward_calls;
  uint64_t calls_of_lines;
  uint64_t backward_frame;  // The address of the Python frame that started the engine.
  // A RecordFunction holds its node's number, at an offset that is private. Operators carry the thread's next
  // number there, so each one votes for the words that equal it.
  uint32_t votes[kWordsOfRecordFunction];
  size_t sequence_word;
  NodeOrigins origins;
  // A re-entrant checkpoint makes its nodes again on a GPU's own thread, which numbers them by itself.
  const void* recomputing_thread;
  NodeOrigins recomputed_origins;
};

constinit Profile profile = {};
// These are outside `profile`, since every step reads them.
constinit uint32_t steps_taken = 0;
constinit uint32_t calls_taken = 0;
constinit bool has_had_plain_pass = false;

struct ThreadProfile {
  ThreadCallback operators;
  ThreadCallback nodes;
  // This is the origin of the last node. The engine's own operators, which add gradients up, follow it.
  CodePlace node_place{};
  uint32_t profile_of_node = 0;
};

STALLWATCH_THREAD_LOCAL ThreadProfile on_thread;

bool OwnsProfile() { return profile.owner.load(std::memory_order_relaxed) == &on_thread; }
bool StepsInProfile() { return IsSteppingThread() && OwnsProfile(); }
bool WorksForProfile() {
  if (!profile.running.load(std::memory_order_relaxed)) return false;
  return StepsInProfile() || (!IsSteppingThread() && IsInsideBackwardPass() && ClaimSlot());
}

uint64_t CallsSoFar() { return profile.operator_calls + profile.backward_calls; }

// The engine's wrapper around each node, an autograd.Function and a compiled region come through the same
// callback as operators do. The operators inside them count as outermost.
bool IsEngineWrapper(const char* name) { return std::strncmp(name, "autograd::", 10) == 0; }
bool IsOperator(const char* name) { return std::strstr(name, "::") != nullptr; }

uint64_t InnermostFrame() {
  PythonFrame frame[1];
  return WalkOwnStack(frame).empty() ? 0 : frame[0].address;
}

CodePlace PlaceOfLastNode() {
  return on_thread.profile_of_node == profile.number ? on_thread.node_place : CodePlace();
}

// In backward, only the operators of a hook, a custom function or a checkpoint come from Python.
bool IsCalledByPython(bool in_backward) {
  const uint64_t frame = in_backward ? InnermostFrame() : 0;
  return !in_backward || (frame != 0 && frame != profile.backward_frame);
}

// Only the stepping thread takes stacks. What it cannot tell in backward is as for the running node.
CodePlace PlaceInPython(bool in_backward) {
  CodePlace place = in_backward ? PlaceOfLastNode() : CodePlace();
  if (const uint32_t module = RunningModule(in_backward ? profile.backward_frame : 0); module != 0)
    place.module = module;
  if (const Recording recording; recording && IsSteppingThread())
    place.stack = CaptureOperatorStack(recording);
  return place;
}

void NoteOrigin(const RecordFunction& function, const CodePlace& place) {
  const uint64_t sequence_number = torch.next_sequence_number();
  const ProfileLock lock;
  if (!IsSteppingThread()) {
    if (profile.recomputing_thread == nullptr) profile.recomputing_thread = &on_thread;
    if (profile.recomputing_thread == &on_thread) profile.recomputed_origins.Add(sequence_number, place);
    return;
  }
  for (size_t word = 0; word < kWordsOfRecordFunction; ++word)
    profile.votes[word] += WordOf(function, word) == sequence_number;
  profile.origins.Add(sequence_number, place);
}

NoContext OnOperatorBegin(const RecordFunction& function) {
  const bool in_backward = !IsSteppingThread() || IsInScope(wire::kInBackward);
  if (in_backward) {
    profile.backward_calls.fetch_add(1, std::memory_order_relaxed);
  } else {
    ++profile.operator_calls;
  }
  const char* const name = torch.name(&function);
  if (IsEngineWrapper(name) || !WorksForProfile()) return {};
  if (IsInOperator()) {
    BeginInnerOperator(function, name);
    return {};
  }
  const bool is_from_python = IsCalledByPython(in_backward);
  const CodePlace place = is_from_python ? PlaceInPython(in_backward) : PlaceOfLastNode();
  if (torch.grad_enabled()) NoteOrigin(function, place);
  if (!IsOperator(name)) {
    BeginCall(function, name, wire::WorkCallKind::kRegion, place);
    return {};
  }
  BeginCall(function, name, wire::WorkCallKind::kOperator, place);
  // A node's time stands for its own operators.
  if (is_from_python && IsSteppingThread()) {
    const ProfileLock lock;
    BeginOperatorOfLine(name, place.stack);
  }
  return {};
}

// The call that is ending has its own copy of the callbacks, so they may be removed. Inside the engine they
// may not, since it puts the thread's earlier callbacks back when it returns.
void LeaveFurtherOperatorsAlone() {
  if (!on_thread.operators.added() || IsInScope(wire::kInBackward) || IsInsideBackwardPass()) return;
  on_thread.operators.Remove();
  if (!OwnsProfile()) return;
  profile.is_partial = true;
  wants_module_calls = false;
  const ProfileLock lock;
  profile.origins.Add(torch.next_sequence_number(), {});
}

void OnOperatorEnd(const RecordFunction& function, void*) {
  if (!WorksForProfile()) return LeaveFurtherOperatorsAlone();
  if (!EndCall(function) || !IsSteppingThread()) return;
  {
    const ProfileLock lock;
    EndOperatorOfLine();
  }
  if (profile.operator_calls >= kMaxOperatorCalls) LeaveFurtherOperatorsAlone();
}

NoContext OnNodeBegin(const RecordFunction& function) {
  constexpr uint64_t kLeafNode = UINT64_MAX;  // AccumulateGrad has this number.
  if (!WorksForProfile()) return {};
  profile.backward_calls.fetch_add(1, std::memory_order_relaxed);
  const char* const name = torch.name(&function);
  const uint64_t number =
      profile.votes[profile.sequence_word] > 0 ? WordOf(function, profile.sequence_word) : kLeafNode;
  {
    const ProfileLock lock;
    const bool is_recomputed = profile.recomputing_thread == &on_thread && IsInNode();
    const NodeOrigins& origins = is_recomputed ? profile.recomputed_origins : profile.origins;
    // A leaf runs right after the node that gave it its gradient, and is most likely of the same module.
    on_thread.node_place =
        number != kLeafNode ? origins.Find(number) : CodePlace{.module = PlaceOfLastNode().module};
    on_thread.profile_of_node = profile.number;
    BeginNodeOfLine(name, on_thread.node_place.stack);
  }
  BeginCall(function, name, wire::WorkCallKind::kNode, on_thread.node_place);
  return {};
}

void OnNodeEnd(const RecordFunction& function, void*) {
  if (!WorksForProfile()) return;
  EndCall(function);
  const ProfileLock lock;
  EndNodeOfLine();
}

STALLWATCH_COLD void StartProfile(bool awaits_backward) {
  if (profile.number == 0) LoadArgumentApi();
  ClearModuleTree(/*inference=*/!awaits_backward);
  const ProfileLock lock;
  ++profile.number;
  StartLineProfile();
  ClearCallTree(profile.number);
  ForgetOperatorStacks();
  profile.origins.Clear();
  profile.recomputed_origins.Clear();
  profile.recomputing_thread = nullptr;
  profile.passes = 0;
  profile.passes_for_lines = shared_process->passes_for_lines.load(std::memory_order_relaxed);
  profile.passes_for_work = shared_process->passes_for_work.load(std::memory_order_relaxed);
  profile.operator_calls = 0;
  profile.backward_calls = 0;
  profile.calls_of_lines = 0;
  profile.awaits_backward = awaits_backward;
  profile.is_partial = false;
  profile.running = true;
  profile.owner = &on_thread;
  wants_module_calls = true;
  on_thread.operators.Add(RecordScope::kOperator, OnOperatorBegin, OnOperatorEnd, /*needs_inputs=*/true);
  on_thread.nodes.Add(RecordScope::kAutogradNode, OnNodeBegin, OnNodeEnd);
  profile.begin_ns = NowNs();
}

void StopProfile() {
  on_thread.operators.Remove();
  on_thread.nodes.Remove();
  const ProfileLock lock;
  if (!OwnsProfile()) return;
  profile.running = false;
  wants_module_calls = false;
}

void FinishLines() {
  if (profile.calls_of_lines == 0) profile.calls_of_lines = CallsSoFar();
  FinishLineProfile(profile.calls_of_lines, profile.is_partial);
}

STALLWATCH_COLD void FinishProfile() {
  const uint64_t end_ns = NowNs();
  StopProfile();
  if (!OwnsProfile()) return;
  FinishLines();
  // Validation is no step's work.
  if (!profile.awaits_backward && HasTrained()) return;
  ReportWork({.duration_ns = end_ns - profile.begin_ns,
              .backward_passes = profile.passes,
              .is_partial = profile.is_partial,
              .callbacks = CallsSoFar() - profile.calls_of_lines},
             end_ns);
}

STALLWATCH_COLD void BeginPass() {
  const ProfileLock lock;
  profile.sequence_word = std::ranges::max_element(profile.votes) - profile.votes;
  profile.backward_frame = InnermostFrame();
  BeginPassOfLines();
}

STALLWATCH_COLD void EndPass(bool is_last_part) {
  {
    const ProfileLock lock;
    EndPassOfLines();
  }
  if (!is_last_part) return;
  AwaitNextBatch();
  ++profile.passes;
  if (profile.passes < profile.passes_for_lines) return;
  FinishLines();
  if (profile.passes >= profile.passes_for_work || CallsSoFar() >= kCallsThatEndLongProfile) FinishProfile();
}

bool MayStartProfile() { return torch.has_callbacks && IsSteppingThread(); }

void ResetProfile() {
  is_profile_locked = false;
  steps_taken = 0;
  calls_taken = 0;
  if (profile.running) StopProfile();
  profile.running = false;
  wants_module_calls = false;
}
STALLWATCH_ADD_HANDLER(after_fork, ResetProfile)

}  // namespace

void ProfileBeforeBackward() {
  if (!on_thread.nodes.added()) [[likely]] {
    return;
  }
  if (profile.awaits_backward && OwnsProfile()) return BeginPass();
  FinishProfile();
}

void ProfileAfterBackward(bool creates_graph) {
  // The process may have forked during this pass, and the child is not watched.
  if (shared_process == nullptr) [[unlikely]] {
    return;
  }
  const uint32_t wanted = shared_process->profiled_steps_wanted.load(std::memory_order_acquire);
  // A pass that makes a graph is part of the forward pass of the next, unless the job has no other kind.
  has_had_plain_pass |= !creates_graph;
  const bool is_last_part = !creates_graph || !has_had_plain_pass;
  if (on_thread.nodes.added()) {
    EndPass(is_last_part);
  } else if (steps_taken < wanted && is_last_part && MayStartProfile()) {
    steps_taken = wanted;
    StartProfile(/*awaits_backward=*/true);
  }
}

LaunchOrigin OriginOfLaunch() {
  if (!WorksForProfile()) return {};
  const CodePlace place = IsInsideBackwardPass() ? PlaceOfLastNode() : PlaceInPython(/*in_backward=*/false);
  return {place.stack, CallOfLaunch(place)};
}

void FinishProfileOfCall() {
  if (on_thread.nodes.added() && (!profile.awaits_backward || !OwnsProfile())) FinishProfile();
}

void ProfileAtModelCall() {
  if (on_thread.nodes.added()) [[unlikely]] {
    return FinishProfileOfCall();
  }
  const uint32_t wanted = shared_process->profiled_calls_wanted.load(std::memory_order_relaxed);
  if (calls_taken >= wanted || !MayStartProfile()) [[likely]] {
    return;
  }
  calls_taken = wanted;
  StartProfile(/*awaits_backward=*/false);
}

}  // namespace stallwatch::shim
