// A thread's slot in shared memory, and the guard under which it may write records.
//
// A thread claims a slot when it first has something to record, and gives it back when it ends. A slot's ring
// and counters thus have one writer, and need no lock. The hazard that remains is a signal handler or a
// nested hook on the same thread, which the guard keeps out.
#pragma once

#include <cerrno>
#include <cstdint>

#include "proto/cpython/reader.h"
#include "proto/shared_memory.h"
#include "shim/core/checked_memory.h"
#include "shim/core/export.h"
#include "shim/core/records.h"
#include "shim/core/session.h"

namespace stallwatch::shim {

// Working memory that goes with a slot. Some threads have too small a stack for it.
struct Scratch {
  uint64_t known_stacks[Ring::kKnownStacks];  // These hashes are already defined in this slot's ring.
  PythonFrame frames[128];
  char text[1024];
  CheckedMemory checked_memory;
  char record[48 << 10];
};

// A wrapped launch reads most of this, so it is kept within one line of the cache.
struct alignas(64) Thread {
  void* routed_target = nullptr;  // routes.h explains this. The assembly in routes.cc needs it to be first.
  SharedThread* shared = nullptr;
  Scratch* scratch = nullptr;
  uint32_t index = 0;
  uint32_t gpu_device = 0;  // The thread last chose this one with cudaSetDevice.
  bool recording = false;
  bool times_waits = false;
};

extern STALLWATCH_THREAD_LOCAL Thread this_thread asm("stallwatch_this_thread");
// Whether any thread has counted a launch since the last boundary, and whether any has counted something
// else. Most boundaries then need not read the counters, which are out of the cache.
extern constinit std::atomic<bool> has_counted_launch;
extern constinit std::atomic<bool> has_counted;
// This is set by the first CUDA call that is counted. Until then, boundaries skip all that is about the GPU.
extern constinit std::atomic<bool> follows_gpu;

void PrepareThreads();
void ForgetThreadsAfterFork();
[[gnu::cold]] bool ClaimSlotSlowly();

// Returns false without a session, or when all slots are taken.
inline bool ClaimSlot() {
  return STALLWATCH_USUALLY(this_thread.shared != nullptr) ||
         (shared_process != nullptr && ClaimSlotSlowly());
}

// The stepping thread is the one whose time is split into phases. events/training_threads.h says how it is
// chosen.
bool BecomeSteppingThread(uint64_t python_thread);

inline bool IsSteppingThread() {
  return STALLWATCH_USUALLY(this_thread.shared != nullptr) &&
         STALLWATCH_USUALLY(shared_process->stepping_thread.load(std::memory_order_relaxed) ==
                            this_thread.index);
}

// Adds to a counter in the thread's slot, which it must have. A slot has one writer, so this takes no locked
// instruction.
inline void Count(uint32_t counter, uint64_t amount) {
  if (amount == 0) return;
  std::atomic<uint64_t>& total = this_thread.shared->counters[counter];
  total.store(total.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  if (counter >= wire::kLaunches && counter <= wire::kSyncs)
    follows_gpu.store(true, std::memory_order_relaxed);
  // This release pairs with the exchanges in events/boundaries.cc.
  (counter == wire::kLaunches ? has_counted_launch : has_counted).store(true, std::memory_order_release);
}

// Whatever writes a record holds this guard, so that a signal handler or a nested hook cannot write in
// between. The guard is false when nothing may be written. It does not keep errno, and so suits only code
// that makes no system call.
class BriefRecording {
 public:
  BriefRecording() : active_(STALLWATCH_USUALLY(!this_thread.recording) && ClaimSlot()) {
    if (active_) this_thread.recording = true;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ~BriefRecording() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (active_) this_thread.recording = false;
  }
  BriefRecording(const BriefRecording&) = delete;
  BriefRecording& operator=(const BriefRecording&) = delete;

  explicit operator bool() const { return active_; }
  RecordWriter Write(uint64_t time_ns = NowNs()) const {
    return {this_thread.shared->ring, this_thread.scratch->record, time_ns};
  }
  Scratch& scratch() const { return *this_thread.scratch; }

 private:
  bool active_;
};

struct KeptErrno {
  ~KeptErrno() { errno = value; }
  int value = errno;
};

// The usual guard for writing records, which also keeps errno.
class Recording : KeptErrno, public BriefRecording {};

}  // namespace stallwatch::shim
