#include "shim/core/thread.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace stallwatch::shim {

[[gnu::used]] STALLWATCH_THREAD_LOCAL Thread this_thread;
constinit std::atomic<bool> has_counted_launch{false};
constinit std::atomic<bool> has_counted{false};
constinit std::atomic<bool> follows_gpu{false};

namespace {

constinit Scratch scratches[SharedProcess::kMaxThreads] = {};  // Only touched pages take memory.
constinit bool scratch_used[SharedProcess::kMaxThreads] = {};
constinit pthread_key_t release_key = 0;

void ReleaseSlot(void*) {
  SharedThread* const slot = this_thread.shared;
  if (slot == nullptr) return;
  // Another thread may be taking the role over at this moment.
  uint32_t own_index = this_thread.index;
  shared_process->stepping_thread.compare_exchange_strong(own_index, 0);
  this_thread = {};
  slot->wait.store(wire::WaitKind::kNone);  // The thread may have been cancelled in a wait.
  slot->python_thread.store(0);
  slot->runs_backward.store(0);
  slot->tid.store(0, std::memory_order_release);  // Pairs with the acquire in ClaimSlotSlowly.
}

}  // namespace

void PrepareThreads() { pthread_key_create(&release_key, ReleaseSlot); }

void ForgetThreadsAfterFork() {
  this_thread = {};
  for (uint32_t index = 0; index < SharedProcess::kMaxThreads; ++index) {
    if (scratch_used[index]) std::memset(scratches[index].known_stacks, 0, sizeof(Scratch::known_stacks));
    scratch_used[index] = false;
  }
}

bool ClaimSlotSlowly() {
  for (uint32_t index = 0; index < SharedProcess::kMaxThreads; ++index) {
    SharedThread& slot = shared_process->threads[index];
    int32_t free = 0;
    if (slot.tid.load(std::memory_order_relaxed) != 0) continue;
    const auto tid = static_cast<int32_t>(syscall(SYS_gettid));
    if (!slot.tid.compare_exchange_strong(free, tid, std::memory_order_acquire)) continue;
    uint32_t used = shared_process->threads_used.load();
    while (used <= index && !shared_process->threads_used.compare_exchange_weak(used, index + 1)) continue;
    scratch_used[index] = true;
    this_thread.index = index;
    this_thread.scratch = &scratches[index];
    this_thread.shared = &slot;
    pthread_setspecific(release_key, &slot);
    return true;
  }
  shared_process->calls_without_thread.fetch_add(1, std::memory_order_relaxed);
  return false;
}

bool BecomeSteppingThread(uint64_t python_thread) {
  if (!ClaimSlot()) return false;
  this_thread.times_waits = true;
  this_thread.shared->python_thread.store(python_thread, std::memory_order_relaxed);
  shared_process->stepping_thread.store(this_thread.index, std::memory_order_relaxed);
  return true;
}

}  // namespace stallwatch::shim
