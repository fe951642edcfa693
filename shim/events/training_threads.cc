#include "shim/events/training_threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>

#include "shim/core/handlers.h"
#include "shim/python/api.h"

namespace stallwatch::shim {
namespace {

// Where in its step the stepping thread is. The value shares a word with the time of that thread's last
// boundary.
enum Progress : uint64_t { kBetweenSteps, kWithinStep, kInBackwardOrUpdate, kProgressMask };

struct Trainer {
  uint32_t number = 0;  // This is 0 until the thread has been given one.
  uint64_t last_attempt_ns = 0;
  uint64_t last_overlap_ns = 0;
};

STALLWATCH_THREAD_LOCAL Trainer trainer;
constinit std::atomic<uint32_t> last_number{0};
constinit std::atomic<uint32_t> announced_number{0};
constinit std::atomic<uint64_t> stepping_progress{0};
constinit std::atomic<bool> ring_is_locked{false};

uint32_t OwnNumber() {
  if (trainer.number == 0) [[unlikely]] {
    trainer.number = ++last_number;
  }
  return trainer.number;
}

// A thread that only imported PyTorch has no claim, and neither has the main thread once a trainer has ended.
bool SteppingThreadTrains() {
  const SharedThread& slot = shared_process->threads[shared_process->stepping_thread.load()];
  return slot.tid.load() != 0 && slot.tid.load() == shared_process->training_tid.load();
}

STALLWATCH_COLD bool MayTakeOver() {
  if (!SteppingThreadTrains()) return true;
  const uint64_t now_ns = NowNs();
  // The other thread's steps may be as slow as this one's.
  const uint64_t own_step_ns = trainer.last_attempt_ns != 0 ? now_ns - trainer.last_attempt_ns : 0;
  const uint64_t patience_ns = std::clamp(2 * own_step_ns, kSecond, 60 * kSecond);
  trainer.last_attempt_ns = now_ns;
  const uint64_t progress = stepping_progress.load(std::memory_order_relaxed);
  const bool is_busy = (progress & kProgressMask) == kInBackwardOrUpdate ||
                       ((progress & kProgressMask) == kWithinStep && now_ns < progress + patience_ns);
  if (is_busy) trainer.last_overlap_ns = now_ns;
  return trainer.last_overlap_ns == 0 || now_ns - trainer.last_overlap_ns > patience_ns;
}

STALLWATCH_COLD void WriteTakeOver() {
  if (const Recording recording; recording) {
    announced_number.store(OwnNumber(), std::memory_order_relaxed);
    recording.Write().Boundary({.event = wire::Event::kTakesOver, .thread = OwnNumber()});
  }
}

void ResetTrainingThreads() {
  trainer = {};
  announced_number = 0;
  stepping_progress = 0;
  ring_is_locked = false;
}
STALLWATCH_ADD_HANDLER(after_fork, ResetTrainingThreads)

}  // namespace

bool SteppingThreadIsInBackwardOrUpdate() {
  return (stepping_progress.load(std::memory_order_relaxed) & kProgressMask) == kInBackwardOrUpdate;
}

STALLWATCH_HOT void ConsiderTakingOver() {
  if (!IsSteppingThread() && !MayTakeOver()) return;
  if (!BecomeSteppingThread(reinterpret_cast<uint64_t>(py.PyGILState_GetThisThreadState()))) return;
  shared_process->training_tid.store(this_thread.shared->tid.load(std::memory_order_relaxed),
                                     std::memory_order_relaxed);
}

STALLWATCH_HOT void AnnounceSteppingThread() {
  if (announced_number.load(std::memory_order_relaxed) != OwnNumber()) WriteTakeOver();
}

// This uses `|` and multiplication in place of `||` and `if`, since jumps are costly (see STALLWATCH_HOT).
STALLWATCH_HOT void NoteSteppingBoundary(wire::Event event, uint32_t flags, uint64_t time_ns) {
  const uint32_t of_update_due = event == wire::Event::kBackwardEnd ? wire::kHasOptimizer : 0U;
  const bool is_within_step =
      (event == wire::Event::kForward) | ((flags & (wire::kInData | wire::kInCompiled | of_update_due)) != 0);
  const bool is_busy = (flags & (wire::kInBackward | wire::kInOptimizer)) != 0;
  const uint64_t progress = std::max(is_within_step * kWithinStep, is_busy * kInBackwardOrUpdate);
  stepping_progress.store((time_ns & ~kProgressMask) | progress, std::memory_order_relaxed);
}

bool TrainsUntimed() { return trainer.last_attempt_ns != 0; }

STALLWATCH_COLD void WriteUntimedBoundary(BoundaryRecord boundary) {
  if (shared_process == nullptr || (boundary.flags & wire::kInData) != 0 ||
      boundary.event == wire::Event::kDataEnd)
    return;
  const KeptErrno kept;
  boundary.thread = OwnNumber();
  char buffer[128];
  while (ring_is_locked.exchange(true, std::memory_order_acquire)) sched_yield();
  RecordWriter(shared_process->untimed_boundaries, buffer, NowNs()).Boundary(boundary);
  ring_is_locked.store(false, std::memory_order_release);
}

}  // namespace stallwatch::shim
