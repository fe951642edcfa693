#include "shim/hooks/torch/call_tree.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "shim/events/boundaries.h"
#include "shim/hooks/torch/operator_arguments.h"
#include "shim/hooks/torch/spin_lock.h"

namespace stallwatch::shim {
namespace {

using CallKind = wire::WorkCallKind;
using CallScope = wire::WorkCallScope;

// Where every call has new shapes, as in generating text, the last of the table is kept for calls without
// any.
constexpr size_t kMaxCallsWithArguments = wire::kMaxWorkCalls * 3 / 4;
constexpr uint32_t kMaxBatchesMeasured = 64;

struct OpenCall {
  const RecordFunction* function;
  uint64_t begin_ns;
  uint64_t inner_ns;
  CodePlace place;
  uint32_t number;  // This is 0 for a call that is not kept.
  CallKind kind;
  bool is_inner;
};

struct OpenCalls {
  uint32_t profile;
  uint32_t depth;
  OpenCall calls[24];
};

struct CallTree {
  uint32_t profile;
  uint32_t updates;
  bool is_updating;
  bool is_partial;
  uint32_t measured_batches;
  size_t call_count;
  size_t argument_count;
  uint16_t places[2 * wire::kMaxWorkCalls];  // A place has a call's number, or 0 if it is free.
  uint64_t keys[wire::kMaxWorkCalls];
  WorkCallRecord calls[wire::kMaxWorkCalls];
  ArgumentRecord arguments[4 * wire::kMaxWorkCalls];
  OpenCalls threads[SharedProcess::kMaxThreads];
};

constinit CallTree call_tree = {};

OpenCalls& OwnOpenCalls() {
  OpenCalls& open = call_tree.threads[this_thread.index];
  if (open.profile != call_tree.profile) open.depth = 0;
  open.profile = call_tree.profile;
  return open;
}

uint64_t Mix(uint64_t hash, uint64_t word) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  hash = (hash ^ word) * kOddMultiplier;
  return hash ^ (hash >> 29);
}

uint64_t KeyOf(const char* name, const WorkCallRecord& call) {
  uint64_t key = std::hash<std::string_view>()(name);
  for (const uint64_t word :
       {call.stack, uint64_t{call.parent} << 32 | call.module, static_cast<uint64_t>(call.scope)})
    key = Mix(key, word);
  for (const ArgumentRecord& argument : call.arguments) {
    key = Mix(key, uint64_t{argument.tensors} << 32 | argument.padding_per_mille << 16 | argument.type << 8 |
                       argument.size_count << 1 | (argument.on_host ? 1 : 0));
    for (const int64_t size : std::span(argument.sizes, argument.size_count)) key = Mix(key, size);
  }
  return key;
}

bool HasRoomFor(const WorkCallRecord& call) {
  if (call.arguments.empty()) return call_tree.call_count < wire::kMaxWorkCalls;
  return call_tree.call_count < kMaxCallsWithArguments &&
         call_tree.argument_count + call.arguments.size() <= std::size(call_tree.arguments);
}

// Counts the call, and returns its number, or 0 if there is no room. The caller holds the lock.
uint32_t CountCall(const char* name, WorkCallRecord call) {
  const uint64_t key = KeyOf(name, call);
  size_t place = key % std::size(call_tree.places);
  while (call_tree.places[place] != 0 && call_tree.keys[call_tree.places[place] - 1] != key)
    place = (place + 1) % std::size(call_tree.places);
  uint16_t& number = call_tree.places[place];
  if (number == 0 && !HasRoomFor(call)) {
    call_tree.is_partial = true;
    if (call.arguments.empty()) return 0;
    call.arguments = {};
    return CountCall(name, call);
  }
  if (number == 0) {
    ArgumentRecord* const kept = call_tree.arguments + call_tree.argument_count;
    std::ranges::copy(call.arguments, kept);
    call_tree.argument_count += call.arguments.size();
    call.arguments = {kept, call.arguments.size()};
    std::snprintf(call.name, sizeof(call.name), "%s", name);
    call_tree.keys[call_tree.call_count] = key;
    call_tree.calls[call_tree.call_count] = call;
    number = ++call_tree.call_count;
  }
  ++call_tree.calls[number - 1].count;
  return number;
}

CallScope CurrentScope() {
  if (!IsSteppingThread() || IsInScope(wire::kInBackward)) return CallScope::kBackward;
  // An optimizer may call a closure, which runs the model.
  const bool with_grad = torch.grad_enabled();
  if ((IsInScope(wire::kInOptimizer) && !with_grad) || IsInScope(wire::kInZeroGrad))
    return CallScope::kUpdate;
  return with_grad ? CallScope::kWithGrad : CallScope::kWithoutGrad;
}

// The ids are in the host's memory as they are looked up there, or on their way to a GPU.
bool MayTakeTokenIds(std::string_view name) { return name == "aten::embedding" || name == "aten::to"; }

void CountUpdates(CallScope scope) {
  if (scope == CallScope::kBackward) call_tree.is_updating = false;
  if (scope != CallScope::kUpdate || !IsInScope(wire::kInOptimizer) || call_tree.is_updating) return;
  call_tree.is_updating = true;
  ++call_tree.updates;
}

// Returns the number of the call, or 0.
uint32_t KeepCall(const RecordFunction& function, const char* name, const OpenCall& call, uint32_t parent) {
  // What a loader computes is no part of a step's work.
  if (IsInScope(wire::kInData)) return 0;
  const CallScope scope = CurrentScope();
  ArgumentRecord room[kMaxArguments];
  std::span<ArgumentRecord> arguments;
  if (call.kind == CallKind::kOperator)
    arguments =
        DescribeArguments(function, /*with_numbers=*/std::strstr(name, "convolution") != nullptr, room);
  const auto is_matrix = [](const ArgumentRecord& each) { return each.on_host && each.size_count == 2; };
  if (scope != CallScope::kBackward && MayTakeTokenIds(name) && std::ranges::any_of(arguments, is_matrix) &&
      call_tree.measured_batches < kMaxBatchesMeasured) {
    ++call_tree.measured_batches;
    MeasurePaddingOfArguments(function, arguments);
  }
  const ProfileLock lock;
  CountUpdates(scope);
  return CountCall(name, {.arguments = arguments,
                          .stack = call.place.stack,
                          .parent = parent,
                          .module = call.place.module,
                          .kind = call.kind,
                          .scope = scope});
}

void Open(const RecordFunction& function, const char* name, OpenCall call) {
  OpenCalls& open = OwnOpenCalls();
  if (open.depth == std::size(open.calls)) return;
  call.function = &function;
  call.number = KeepCall(function, name, call, open.depth > 0 ? open.calls[open.depth - 1].number : 0);
  call.begin_ns = NowNs();
  open.calls[open.depth++] = call;
}

}  // namespace

void ClearCallTree(uint32_t number) {
  std::ranges::fill(call_tree.places, 0);
  call_tree.profile = number;
  call_tree.updates = 0;
  call_tree.is_updating = false;
  call_tree.is_partial = false;
  call_tree.measured_batches = 0;
  call_tree.call_count = 0;
  call_tree.argument_count = 0;
}

bool IsInOperator() {
  const OpenCalls& open = OwnOpenCalls();
  return open.depth > 0 && open.calls[open.depth - 1].kind == CallKind::kOperator;
}

bool IsInNode() {
  const OpenCalls& open = OwnOpenCalls();
  return std::ranges::count(std::span(open.calls, open.depth), CallKind::kNode, &OpenCall::kind) > 0;
}

void BeginCall(const RecordFunction& function, const char* name, CallKind kind, const CodePlace& place) {
  Open(function, name, {.place = place, .kind = kind});
}

void BeginInnerOperator(const RecordFunction& function, const char* name) {
  if (!wire::IsKeptInnerOperator(name)) return;
  const OpenCalls& open = OwnOpenCalls();
  Open(function, name,
       {.place = open.calls[open.depth - 1].place, .kind = CallKind::kOperator, .is_inner = true});
}

bool EndCall(const RecordFunction& function) {
  OpenCalls& open = OwnOpenCalls();
  // The calls inside this one are over too, even if one of them has ended unseen on another thread.
  uint32_t depth = open.depth;
  while (depth > 0 && open.calls[depth - 1].function != &function) --depth;
  if (depth == 0) return false;
  open.depth = depth - 1;
  const OpenCall& call = open.calls[open.depth];
  const uint64_t duration_ns = NowNs() - call.begin_ns;
  if (open.depth > 0) open.calls[open.depth - 1].inner_ns += duration_ns;
  // A checkpoint ends its recomputation with an exception, which comes before the last operator has computed.
  const bool has_failed = torch.uncaught_exceptions != nullptr && torch.uncaught_exceptions() > 0;
  if (const ProfileLock lock; call.number != 0) {
    call_tree.calls[call.number - 1].host_ns += duration_ns - call.inner_ns;
    call_tree.calls[call.number - 1].count -= has_failed ? 1 : 0;
  }
  return call.kind == CallKind::kOperator && !call.is_inner;
}

uint32_t CallOfLaunch(const CodePlace& place) {
  const OpenCalls& open = OwnOpenCalls();
  const ProfileLock lock;
  const uint32_t number = open.depth > 0 ? open.calls[open.depth - 1].number
                                         : CountCall("", {.stack = place.stack,
                                                          .module = place.module,
                                                          .kind = CallKind::kRegion,
                                                          .scope = CurrentScope()});
  return number != 0 ? wire::IdOfWorkCall(call_tree.profile, number) : 0;
}

void AddCallTree(WorkRecord& work) {
  work.calls = {call_tree.calls, call_tree.call_count};
  work.number = call_tree.profile;
  work.updates = call_tree.updates;
  work.is_partial |= call_tree.is_partial;
}

}  // namespace stallwatch::shim
