#include "collector/live/observe/sampler.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "collector/knowledge/code_places.h"
#include "collector/live/observe/native_stack.h"
#include "collector/live/observe/resources.h"

namespace stallwatch {
namespace {

// Torn reads do not come this many in a row, so such a run of failures means that the memory is closed to us.
constexpr uint64_t kFailuresUntilDenied = 8;
// Each thread costs a read of /proc, so the search for the one that has the GIL gives up after this many.
constexpr size_t kMaxGilSuspects = 32;
constexpr int kMaxSnapshotAttempts = 4;
constexpr std::chrono::microseconds kPauseBetweenAttempts{500};

pb::WaitKind WaitOf(const SharedThread& thread) {
  const auto kind = static_cast<int>(thread.wait.load(std::memory_order_relaxed));
  return pb::WaitKind_IsValid(kind) ? static_cast<pb::WaitKind>(kind) : pb::WAIT_NONE;
}

}  // namespace

const SharedThread& Sampler::stepping_thread() const {
  return shared_
      .threads[shared_.stepping_thread.load(std::memory_order_relaxed) % SharedProcess::kMaxThreads];
}

PythonStacks* Sampler::Python() {
  // The acquire pairs with the release in the shim's EnableStacks.
  if (!python_ && shared_.python_known.load(std::memory_order_acquire) != 0) {
    python_.emplace(pid_, shared_.python, memory_, stacks_);
  }
  return python_ ? &*python_ : nullptr;
}

// On a GPU, backward runs on a thread of PyTorch's, while the stepping thread waits on a lock. If another
// thread then waits for the GPU or for NCCL, that is what the stepping thread really waits for.
pb::WaitKind Sampler::SteppingWait() const {
  const pb::WaitKind own = WaitOf(stepping_thread());
  if (own != pb::WAIT_LOCK) return own;
  for (const SharedThread& thread : shared_.UsedThreads()) {
    const pb::WaitKind wait = WaitOf(thread);
    if (wait == pb::WAIT_GPU || wait == pb::WAIT_LAUNCH || wait == pb::WAIT_GPU_MEMORY ||
        wait == pb::WAIT_NCCL)
      return wait;
  }
  return own;
}

const SharedThread* Sampler::FindPythonInBackward() {
  if (Python() == nullptr || WaitOf(stepping_thread()) != pb::WAIT_LOCK) return nullptr;
  for (const SharedThread& thread : shared_.UsedThreads()) {
    if (thread.runs_backward.load() != 0 && Python()->HasFrames(thread.python_thread.load())) return &thread;
  }
  return nullptr;
}

// shim/hooks/torch/dispatch_keys.h says why these bits tell.
pb::InOperator Sampler::ReadInOperator(const SharedThread& thread) {
  const uint64_t address = thread.dispatch_keys.load(std::memory_order_acquire);
  uint64_t excluded = 0;
  memory_.Forget();
  if (address == 0 || !memory_.Read(address, &excluded, sizeof(excluded))) return pb::OPERATOR_UNKNOWN;
  if ((excluded & shared_.in_operator_bit.load()) != 0) return pb::OPERATOR_INSIDE;
  return (excluded & shared_.inference_mode_bit.load()) != 0 ? pb::OPERATOR_UNKNOWN : pb::OPERATOR_OUTSIDE;
}

// The thread that has the GIL runs, while those that wait for it sleep. Before Python 3.11 the threads' ids
// are unknown, and then a thread is named only if it alone is not parked in the standard library.
uint64_t Sampler::ReadGilHolder() {
  const uint64_t own_state = stepping_thread().python_thread.load();
  if (Python() == nullptr || own_state == 0) return 0;
  const std::vector<PythonStacks::Thread> others = Python()->Siblings(own_state);
  uint64_t only_suspect = 0;
  for (const PythonStacks::Thread& other :
       std::span(others).first(std::min(others.size(), kMaxGilSuspects))) {
    if (other.tid != 0 && StateOf(other) != pb::THREAD_RUNNING) continue;
    const uint64_t stack = Python()->Read(other.state, StackTable::Need::kWithinBudget).value_or(0);
    if (other.tid != 0 && stack != 0) return stack;
    if ((stacks_.Activities(stack) & (kDoingWork | kParked)) != kDoingWork) continue;
    if (only_suspect != 0) return 0;
    only_suspect = stack;
  }
  return only_suspect;
}

std::optional<Sampler::Reading> Sampler::Read() {
  const SharedThread& thread = stepping_thread();
  if (const int tid = thread.tid.load(); tid != thread_stat_tid_) {
    thread_stat_tid_ = tid;
    thread_stat_ = StatFile(pid_, tid);
  }
  const uint64_t state = thread.python_thread.load();
  Reading reading{.time_ns = NowNs(), .wait = SteppingWait()};
  const SharedThread* const in_backward = FindPythonInBackward();
  if (in_backward != nullptr) reading.wait = WaitOf(*in_backward);
  if (Python() != nullptr && state != 0) {
    // This comes first, since a new stack takes long to read, and the thread has then left its top frame.
    reading.in_operator = ReadInOperator(in_backward != nullptr ? *in_backward : thread);
    const std::optional<uint64_t> stack =
        Python()->Read(state, StackTable::Need::kWithinBudget,
                       in_backward != nullptr ? in_backward->python_thread.load() : 0);
    failures_in_a_row_ = stack ? 0 : failures_in_a_row_ + 1;
    has_read_stack_ |= stack.has_value();
    if (!stack && !IsDenied()) return std::nullopt;
    reading.stack = stack.value_or(0);
    if (reading.wait == pb::WAIT_GIL) reading.gil_holder = ReadGilHolder();
  }
  const std::optional<ProcStat> stat = thread_stat_.Read();
  if (!stat || stat->is_exiting) return std::nullopt;
  reading.state = in_backward != nullptr ? StateOf({.tid = in_backward->tid.load()}) : stat->ThreadState();
  reading.cpu_ns = stat->cpu_ns;
  meter_.Add(reading.stack);
  const uint32_t activities = stacks_.Activities(reading.stack);
  is_loader_worker_ |= (activities & kLoaderWorker) != 0;
  has_begun_rendezvous_ |= (activities & kRendezvous) != 0;
  has_seen_script_ |= (activities & kInScript) != 0;
  latest_ = reading;
  return reading;
}

uint64_t Sampler::ReadSuspended(std::span<const uint64_t> frame_addresses) {
  if (Python() == nullptr) return 0;
  return Python()->ReadSuspended(frame_addresses);
}

bool Sampler::IsDenied() const { return !has_read_stack_ && failures_in_a_row_ >= kFailuresUntilDenied; }

bool Sampler::HasTrainerEnded() const {
  const int trainer = shared_.training_tid.load();
  return trainer != 0 && trainer != stepping_thread().tid.load();
}

bool Sampler::HasScriptEnded() const {
  return has_seen_script_ && stepping_thread().tid.load() == pid_ && latest_.stack != 0 &&
         (stacks_.Activities(latest_.stack) & kInScript) == 0;
}

bool Sampler::ReadsStdin() const {
  if (latest_.state != pb::THREAD_SLEEPING) return false;
  if (latest_.wait == pb::WAIT_IO && stepping_thread().wait_descriptor.load() == STDIN_FILENO) return true;
  // Python's own prompt has no frame.
  const bool at_prompt = has_read_stack_ && latest_.stack == 0 &&
                         DescribeDescriptor(pid_, STDIN_FILENO).starts_with("/dev/pts/");
  return at_prompt || stacks_.AsksForInput(latest_.stack);
}

uint64_t Sampler::StackOf(const PythonStacks::Thread& thread) {
  if (Python() == nullptr || thread.state == 0) return 0;
  return Python()->Read(thread.state, StackTable::Need::kWhole).value_or(0);
}

pb::ThreadState Sampler::StateOf(const PythonStacks::Thread& thread) const {
  return StatFile(pid_, thread.tid).Read().value_or(ProcStat{.state = 'S'}).ThreadState();
}

pb::Snapshot::Thread Sampler::Describe(const PythonStacks::Thread& thread, uint64_t stack) {
  pb::Snapshot::Thread described;
  described.set_pid(pid_);
  described.set_stack(stack);
  described.set_tid(thread.tid);
  described.set_state(StateOf(thread));
  if (described.state() == pb::THREAD_RUNNING) return described;
  for (std::string& frame : NativeStack(pid_, thread.tid, memory_))
    described.add_native_frames(std::move(frame));
  return described;
}

// A thread that polls may wake between two reads, and its line would then not be that of its wait. The thread
// is therefore read again until its stack and state are the same before and after, or the attempts run out.
pb::Snapshot::Thread Sampler::DescribeStepping(const PythonStacks::Thread& thread) {
  for (int attempt = 1;; ++attempt) {
    // The line must be read within one sleep. The native frames take milliseconds to read, which is longer
    // than many sleeps, so they may come from a later one at the same line.
    const uint64_t times_scheduled = TimesScheduled(pid_, thread.tid);
    const bool was_asleep = StateOf(thread) != pb::THREAD_RUNNING;
    const uint64_t stack = StackOf(thread);
    const bool stayed_asleep = was_asleep && TimesScheduled(pid_, thread.tid) == times_scheduled;
    pb::Snapshot::Thread described = Describe(thread, stack);
    described.set_is_main(true);
    described.set_wait(SteppingWait());
    if (const int descriptor = stepping_thread().wait_descriptor.load();
        described.wait() != pb::WAIT_NONE && descriptor >= 0) {
      described.set_waits_for(DescribeDescriptor(pid_, descriptor));
      described.set_writes(IsOpenForWriting(pid_, descriptor));
    }
    const bool has_moved = !stayed_asleep || StackOf(thread) != stack;
    if (has_moved) described.clear_native_frames();
    const bool is_stable =
        !has_moved && described.state() != pb::THREAD_RUNNING && StateOf(thread) == described.state();
    if (is_stable || attempt == kMaxSnapshotAttempts) return described;
    std::this_thread::sleep_for(kPauseBetweenAttempts);
  }
}

void Sampler::AddThreads(pb::Snapshot& snapshot) {
  const PythonStacks::Thread main{stepping_thread().python_thread.load(), stepping_thread().tid.load()};
  pb::Snapshot::Thread& described = *snapshot.add_threads() = DescribeStepping(main);
  // A hook that hangs in backward is where the stepping thread is stuck.
  if (const SharedThread* const in_backward = FindPythonInBackward()) {
    const PythonStacks::Thread hook{in_backward->python_thread.load(), in_backward->tid.load()};
    described = Describe(hook, Python()->Read(main.state, StackTable::Need::kWhole, hook.state).value_or(0));
    described.set_is_main(true);
    described.set_wait(WaitOf(*in_backward));
  }
  if (Python() == nullptr || main.state == 0) return;
  for (const PythonStacks::Thread& other : Python()->Siblings(main.state)) {
    if (const uint64_t stack = StackOf(other); stack != 0) *snapshot.add_threads() = Describe(other, stack);
  }
}

bool Sampler::IsGone() const {
  if (const std::optional<bool> gone = memory_.IsGone()) return *gone;
  const std::optional<ProcStat> stat = stat_.Read();
  return !stat || (stat->IsDead() && stat->threads <= 1);
}

bool Sampler::RunsAnotherProgram() const {
  const std::optional<ProcStat> stat = stat_.Read();
  return stat && !stat->is_exiting && !stat->IsDead();
}

}  // namespace stallwatch
