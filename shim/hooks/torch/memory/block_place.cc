#include "shim/hooks/torch/memory/block_place.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/core/handlers.h"
#include "shim/hooks/torch/memory/module_names.h"
#include "shim/hooks/torch/operator_stack.h"
#include "shim/python/api.h"
#include "shim/python/builtin_swap.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// Threads write these without a lock. `check` is the whole stack's hash combined with `id`, so an entry that
// is half written matches no stack.
struct KnownStack {
  std::atomic<uint64_t> check;
  std::atomic<uint64_t> id;
};

// A stack may be at any place of its set, which is one line of the cache.
struct alignas(64) KnownStackSet {
  KnownStack places[4];
};

constinit KnownStackSet known_stack_sets[2048] = {};
constinit std::atomic<uint32_t> stacks_learned{0};
constinit std::atomic<int32_t> threads_reading_frames{0};
constinit std::atomic<bool> python_is_ending{false};
// This thread ends Python itself, and so is spared the count.
STALLWATCH_THREAD_LOCAL bool is_main_thread = false;

STALLWATCH_COLD uint64_t LearnStack(KnownStackSet& set, uint64_t hash) {
  const Recording recording;
  const uint64_t id = recording ? CaptureStackOfBlock(recording) : 0;
  if (id == 0) return 0;
  KnownStack* place =
      &set.places[stacks_learned.fetch_add(1, std::memory_order_relaxed) % std::size(set.places)];
  for (KnownStack& each : set.places) {
    if (each.id.load(std::memory_order_relaxed) == 0) place = &each;
  }
  place->id.store(id, std::memory_order_relaxed);
  place->check.store(hash ^ id, std::memory_order_relaxed);
  return id;
}

uint64_t IdOfStack(uint64_t hash) {
  KnownStackSet& set = known_stack_sets[(hash >> 40) % std::size(known_stack_sets)];
  for (const KnownStack& known : set.places) {
    const uint64_t id = known.id.load(std::memory_order_relaxed);
    if ((known.check.load(std::memory_order_relaxed) ^ id) == hash) return id;
  }
  return LearnStack(set, hash);
}

BlockPlace ReadPlace() {
  const StackGlance glance = GlanceAtOwnStack(name_of_module_call.load(std::memory_order_relaxed));
  if (glance.hash == 0) return {};
  BlockPlace place{.stack = IdOfStack(glance.hash), .has_frames = true};
  if (glance.wanted_frame != 0) place.module = SelfOf(glance.wanted_frame);
  if (place.module != 0) place.module_type = reinterpret_cast<const PyObject*>(place.module)->type;
  return place;
}

PyObject* AwaitReadersOfFrames(void*, void*, void*, void*) {
  constexpr uint64_t kLongestWait = kSecond;
  python_is_ending = true;
  for (const uint64_t deadline = NowNs() + kLongestWait; threads_reading_frames > 0 && NowNs() < deadline;)
    sched_yield();
  return Object::Borrow(py._Py_NoneStruct).Release();
}

// The child's ring has none of its parent's definitions.
void ForgetStacksOfBlocks() {
  threads_reading_frames = 0;
  if (stacks_learned.exchange(0) == 0) return;
  for (KnownStackSet& set : known_stack_sets) {
    for (KnownStack& known : set.places) {
      // Writing to every entry would copy pages that the parent never used.
      if (known.id.load(std::memory_order_relaxed) != 0) std::construct_at(&known);
    }
  }
}
STALLWATCH_ADD_HANDLER(after_fork, ForgetStacksOfBlocks)

}  // namespace

BlockPlace PlaceOfNewBlock() {
  if (is_main_thread) [[likely]] {
    return ReadPlace();
  }
  ++threads_reading_frames;
  const BlockPlace place = python_is_ending ? BlockPlace() : ReadPlace();
  --threads_reading_frames;
  return place;
}

void GuardFramesAtExit() {
  static constinit struct {
    MethodDefinition definition{"stallwatch", AwaitReadersOfFrames, MethodDefinition::kTuple};
    const char* documentation = nullptr;
  } handler;
  static constinit bool is_registered = false;
  const Object atexit = Object::Module("atexit");
  if (is_registered || !atexit) return;
  is_registered = true;
  is_main_thread = syscall(SYS_gettid) == getpid();
  const Object builtin = Object::Own(py.PyCFunction_NewEx(&handler, nullptr, nullptr));
  if (builtin) atexit.Call("register", builtin.get());
}

}  // namespace stallwatch::shim
