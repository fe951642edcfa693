#include "shim/hooks/torch/step_profile.h"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/operator_stack.h"
#include "shim/hooks/torch/profile_groups.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// Nodes are numbered as they are made. Those from `sequence_number` up to the next origin's came from
// `stack`.
struct Origin {
  uint64_t sequence_number;
  uint64_t stack;
};

// A RecordFunction holds its node's number, at an offset that is private. Operators carry the thread's next
// number there, so each one votes for the words that equal it.
constexpr size_t kCandidateWords = 36;
// With their names, these fit into one record.
constexpr size_t kMaxNodeGroupsWritten = 128;
constexpr size_t kMaxOperatorGroupsWritten = 256;
// A step may hold a whole validation. After this many operators, nested ones included, the rest are left
// alone.
constexpr uint64_t kMaxOperatorCalls = 200'000;

struct Profile {
  std::atomic<bool> locked;  // Backward runs on a thread for each device.
  std::atomic<bool> running;
  // The thread that began the profile. If it ends or stops stepping, the next stepping thread begins another.
  std::atomic<const void*> owner;
  bool awaits_backward;
  bool is_partial;
  uint32_t number;
  uint64_t operator_calls;
  std::atomic<uint64_t> backward_calls;
  uint64_t backward_frame;  // The address of the Python frame that started the engine.
  uint64_t backward_begin_ns;
  uint64_t backward_ns;
  uint32_t votes[kCandidateWords];
  size_t sequence_word;
  size_t origin_count;
  ProfileGroups nodes;
  ProfileGroups operators;
  Origin origins[1 << 17];
};

constinit Profile profile = {};
// These are outside `profile`, since every step reads them.
constinit uint32_t passes_left = 0;
constinit uint32_t steps_taken = 0;
constinit uint32_t calls_taken = 0;

struct ThreadProfile {
  ThreadCallback operators;
  ThreadCallback nodes;
  int operator_depth = 0;
  NodeGroup* open_operator = nullptr;
  uint64_t operator_begin_ns = 0;
  uint32_t pass = 0;
  NodeGroup* group = nullptr;  // The group of the last node.
  uint64_t charged_until_ns = 0;
  uint32_t charged_launches = 0;
};

STALLWATCH_THREAD_LOCAL ThreadProfile on_thread;

class ProfileLock {
 public:
  ProfileLock() {
    while (profile.locked.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  ~ProfileLock() { profile.locked.store(false, std::memory_order_release); }
};

bool OwnsProfile() { return profile.owner.load(std::memory_order_relaxed) == &on_thread; }

uint64_t Word(const RecordFunction& function, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, reinterpret_cast<const char*>(&function) + index * sizeof(word), sizeof(word));
  return word;
}

void AddOrigin(const Origin& origin) {
  const ProfileLock lock;
  size_t& count = profile.origin_count;
  if (count > 0 && profile.origins[count - 1].sequence_number == origin.sequence_number)
    --count;  // The last operator made no node.
  if (count > 0 && profile.origins[count - 1].stack == origin.stack) return;
  // The last place is kept to say that later nodes have no known origin.
  if (count + 1 < std::size(profile.origins)) {
    profile.origins[count++] = origin;
  } else if (count < std::size(profile.origins)) {
    profile.origins[count++] = {origin.sequence_number, 0};
  }
}

// The engine's wrapper around each node, an autograd.Function and a compiled region come through the same
// callback as operators do. The operators inside them count as outermost.
bool IsEngineWrapper(const char* name) { return std::strncmp(name, "autograd::", 10) == 0; }
bool IsOperator(const char* name) { return std::strstr(name, "::") != nullptr && !IsEngineWrapper(name); }

uint64_t InnermostFrame() {
  PythonFrame frame[1];
  return WalkOwnStack(frame).empty() ? 0 : frame[0].address;
}

void NoteOrigin(const RecordFunction& function, uint64_t stack) {
  const uint64_t sequence_number = torch.next_sequence_number();
  for (size_t word = 0; word < kCandidateWords; ++word)
    profile.votes[word] += Word(function, word) == sequence_number;
  AddOrigin({sequence_number, stack});
}

NoContext OnOperatorBegin(const RecordFunction& function) {
  const bool in_backward = !IsSteppingThread() || IsInScope(wire::kInBackward);
  if (in_backward) {
    profile.backward_calls.fetch_add(1, std::memory_order_relaxed);
  } else {
    ++profile.operator_calls;
  }
  const char* const name = torch.name(&function);
  if (!IsSteppingThread() || !OwnsProfile() || IsEngineWrapper(name)) return {};
  const bool is_nested = on_thread.operator_depth > 0;
  const bool is_operator = IsOperator(name);
  if (is_operator) ++on_thread.operator_depth;
  if (is_nested) return {};
  // In backward, a node's time stands for its own operators. Those of a hook or a checkpoint have a line.
  const bool is_timed = is_operator && (!in_backward || InnermostFrame() != profile.backward_frame);
  if (!is_timed && !torch.grad_enabled()) return {};
  const Recording recording;
  if (!recording) return {};
  const uint64_t stack = CaptureOperatorStack(recording);
  if (torch.grad_enabled()) NoteOrigin(function, stack);
  if (!is_timed) return {};
  const ProfileLock lock;
  on_thread.open_operator = profile.operators.Count(name, stack);
  profile.is_partial |= on_thread.open_operator == nullptr;
  on_thread.operator_begin_ns = NowNs();
  return {};
}

// The call that is ending has its own copy of the callbacks, so they may be removed. Inside the engine they
// may not, since it puts the thread's earlier callbacks back when it returns.
void LeaveFurtherOperatorsAlone() {
  if (!on_thread.operators.added() || IsInScope(wire::kInBackward) || IsInsideBackwardPass()) return;
  on_thread.operators.Remove();
  if (!OwnsProfile()) return;
  profile.is_partial = true;
  AddOrigin({torch.next_sequence_number(), 0});
}

void OnOperatorEnd(const RecordFunction& function, void*) {
  if (!IsSteppingThread() || !OwnsProfile()) return LeaveFurtherOperatorsAlone();
  if (on_thread.operator_depth == 0 || !IsOperator(torch.name(&function))) return;
  --on_thread.operator_depth;
  if (on_thread.operator_depth > 0) return;
  if (on_thread.open_operator != nullptr)
    on_thread.open_operator->duration_ns += NowNs() - on_thread.operator_begin_ns;
  on_thread.open_operator = nullptr;
  if (profile.operator_calls >= kMaxOperatorCalls) LeaveFurtherOperatorsAlone();
}

uint64_t FindOrigin(uint64_t sequence_number) {
  constexpr uint64_t kLeafNode = UINT64_MAX;  // AccumulateGrad has this number.
  const std::span origins(profile.origins, profile.origin_count);
  const auto after = std::ranges::upper_bound(origins, sequence_number, {}, &Origin::sequence_number);
  return after == origins.begin() || sequence_number == kLeafNode ? 0 : (after - 1)->stack;
}

// Adds the kernels that the last node has launched to its group, so that the collector can tell which line a
// slow kernel comes from.
void ChargeLaunches() {
  const LastLaunches& launches = shared_process->cuda.last_launches;
  const uint32_t end = launches.launched.load(std::memory_order_relaxed);
  const uint32_t count = std::min(end - on_thread.charged_launches, LastLaunches::kKept);
  on_thread.charged_launches = end;
  for (uint32_t place = end - count; place != end && on_thread.group != nullptr; ++place) {
    const uint32_t kernel = launches.At(place);
    const std::span known(on_thread.group->kernels);
    const auto room = std::ranges::find_if(known, [&](uint32_t each) { return each == kernel || each == 0; });
    if (room != known.end()) *room = kernel;
  }
}

// A node's time runs until the next one begins, because the engine adds up its gradients in between.
void ChargeLastNode(uint64_t now_ns) {
  if (on_thread.pass != profile.number) on_thread.group = nullptr;
  if (on_thread.group != nullptr) on_thread.group->duration_ns += now_ns - on_thread.charged_until_ns;
  ChargeLaunches();
  on_thread.pass = profile.number;
  on_thread.charged_until_ns = now_ns;
}

NoContext OnNodeBegin(const RecordFunction& function) {
  const ProfileLock lock;
  if (!profile.running) return {};
  ChargeLastNode(NowNs());
  profile.backward_calls.fetch_add(1, std::memory_order_relaxed);
  const bool knows_origins = profile.votes[profile.sequence_word] > 0;
  const uint64_t stack = knows_origins ? FindOrigin(Word(function, profile.sequence_word)) : 0;
  on_thread.group = profile.nodes.Count(torch.name(&function), stack);
  return {};
}

void OnNodeEnd(const RecordFunction&, void*) {
  const ProfileLock lock;
  if (profile.running) ChargeLastNode(NowNs());
}

STALLWATCH_COLD void StartProfile(bool awaits_backward) {
  const ProfileLock lock;
  profile.nodes.Clear();
  profile.operators.Clear();
  ForgetOperatorStacks();
  profile.origin_count = 0;
  profile.backward_ns = 0;
  profile.operator_calls = 0;
  profile.backward_calls = 0;
  profile.awaits_backward = awaits_backward;
  profile.is_partial = false;
  profile.running = true;
  profile.owner = &on_thread;
  on_thread.operator_depth = 0;
  on_thread.open_operator = nullptr;
  on_thread.operators.Add(RecordScope::kOperator, OnOperatorBegin, OnOperatorEnd);
  on_thread.nodes.Add(RecordScope::kAutogradNode, OnNodeBegin, OnNodeEnd);
}

void StopProfile() {
  on_thread.operators.Remove();
  on_thread.nodes.Remove();
  const ProfileLock lock;
  if (OwnsProfile()) profile.running = false;
}

STALLWATCH_COLD void FinishProfile() {
  StopProfile();
  if (!OwnsProfile()) return;
  if (const Recording recording; recording) {
    recording.Write().NodeProfile({.nodes = profile.nodes.Costliest(kMaxNodeGroupsWritten),
                                   .operators = profile.operators.Costliest(kMaxOperatorGroupsWritten),
                                   .backward_ns = profile.backward_ns,
                                   .calls = profile.operator_calls + profile.backward_calls,
                                   .is_partial = profile.is_partial});
  }
}

STALLWATCH_COLD void BeginPass() {
  const ProfileLock lock;
  ++profile.number;
  profile.sequence_word = std::ranges::max_element(profile.votes) - profile.votes;
  profile.backward_frame = InnermostFrame();
  profile.backward_begin_ns = NowNs();
}

STALLWATCH_COLD void EndPass() {
  profile.backward_ns += NowNs() - profile.backward_begin_ns;
  if (passes_left > 1) {
    --passes_left;
  } else {
    FinishProfile();
  }
}

bool MayStartProfile() { return torch.has_callbacks && IsSteppingThread(); }

void ResetProfile() {
  profile.locked = false;
  steps_taken = 0;
  calls_taken = 0;
  if (profile.running) StopProfile();
  profile.running = false;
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

void ProfileAfterBackward() {
  // The process may have forked during this pass, and the child is not watched.
  if (shared_process == nullptr) [[unlikely]] {
    return;
  }
  const uint32_t wanted = shared_process->profiled_steps_wanted.load(std::memory_order_acquire);
  if (on_thread.nodes.added()) {
    EndPass();
  } else if (steps_taken < wanted && MayStartProfile()) {
    steps_taken = wanted;
    passes_left = shared_process->passes_to_profile.load(std::memory_order_relaxed);
    StartProfile(/*awaits_backward=*/true);
  }
}

uint64_t StackOfLaunch() {
  if (!profile.running.load(std::memory_order_relaxed)) return 0;
  if (IsInsideBackwardPass()) {
    const ProfileLock lock;
    const bool is_in_node = profile.running && on_thread.pass == profile.number && on_thread.group != nullptr;
    return is_in_node ? on_thread.group->stack : 0;
  }
  if (!IsSteppingThread() || !OwnsProfile()) return 0;
  const Recording recording;
  return recording ? CaptureOperatorStack(recording) : 0;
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
