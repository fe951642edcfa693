#include "collector/live/sampler.h"

#include <unistd.h>

#include <algorithm>

#include "collector/common/code_places.h"
#include "collector/observe/native_stack.h"

namespace stallwatch {
namespace {

// Torn reads do not come so many in a row.
constexpr uint64_t kFailuresOfDenial = 8;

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
  if (!python_ &&
      shared_.python_known.load(std::memory_order_acquire) != 0) {  // pairs with EnableStacks' release
    python_.emplace(pid_, shared_.python, memory_, stacks_);
  }
  return python_ ? &*python_ : nullptr;
}

// On a GPU, backward runs on a thread of PyTorch's, for which the stepping thread waits.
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

std::optional<Sampler::Reading> Sampler::Read() {
  const SharedThread& thread = stepping_thread();
  if (const int tid = thread.tid.load(); tid != std::exchange(thread_stat_tid_, tid))
    thread_stat_ = StatFile(pid_, tid);
  const uint64_t state = thread.python_thread.load();
  Reading reading{.time_ns = NowNs(), .wait = SteppingWait()};
  if (Python() != nullptr && state != 0) {
    const std::optional<uint64_t> stack = Python()->Read(state);
    failures_in_a_row_ = stack ? 0 : failures_in_a_row_ + 1;
    has_read_stack_ |= stack.has_value();
    if (!stack && !IsDenied()) return std::nullopt;
    reading.stack = stack.value_or(0);
  }
  const std::optional<ProcStat> stat = thread_stat_.Read();
  if (!stat || stat->is_exiting) return std::nullopt;
  reading.state = stat->ThreadState();
  meter_.Add(reading.stack);
  const uint32_t activities = stacks_.Activities(reading.stack);
  is_loader_worker_ |= (activities & kLoaderWorker) != 0;
  has_sought_peers_ |= (activities & kRendezvous) != 0;
  return latest_ = reading;
}

bool Sampler::IsDenied() const { return !has_read_stack_ && failures_in_a_row_ >= kFailuresOfDenial; }

bool Sampler::ReadsStdin() const {
  if (latest_.state != pb::THREAD_SLEEPING) return false;
  if (latest_.wait == pb::WAIT_IO && stepping_thread().wait_descriptor.load() == STDIN_FILENO) return true;
  // Python's own prompt has no frame.
  const bool at_prompt = has_read_stack_ && latest_.stack == 0 &&
                         DescribeDescriptor(pid_, STDIN_FILENO).starts_with("/dev/pts/");
  return at_prompt || stacks_.AsksForInput(latest_.stack);
}

void Sampler::AddThread(pb::Snapshot& snapshot, const PythonStacks::Thread& python_thread, bool is_main) {
  const uint64_t stack =
      Python() != nullptr && python_thread.state != 0 ? Python()->Read(python_thread.state).value_or(0) : 0;
  if (stack == 0 && !is_main) return;
  pb::Snapshot::Thread& thread = *snapshot.add_threads();
  thread.set_pid(pid_);
  thread.set_is_main(is_main);
  thread.set_stack(stack);
  thread.set_tid(python_thread.tid);
  thread.set_state(StatFile(pid_, python_thread.tid).Read().value_or(ProcStat{.state = 'S'}).ThreadState());
  for (std::string& frame : NativeStack(pid_, python_thread.tid, memory_))
    thread.add_native_frames(std::move(frame));
  if (!is_main) return;
  thread.set_wait(SteppingWait());
  if (const int descriptor = stepping_thread().wait_descriptor.load();
      thread.wait() != pb::WAIT_NONE && descriptor >= 0) {
    thread.set_waits_for(DescribeDescriptor(pid_, descriptor));
    thread.set_writes(IsOpenForWriting(pid_, descriptor));
  }
}

void Sampler::AddThreads(pb::Snapshot& snapshot) {
  const PythonStacks::Thread main{stepping_thread().python_thread.load(), stepping_thread().tid.load()};
  AddThread(snapshot, main, /*is_main=*/true);
  if (Python() == nullptr || main.state == 0) return;
  for (const PythonStacks::Thread& other : Python()->Siblings(main.state))
    AddThread(snapshot, other, /*is_main=*/false);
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
