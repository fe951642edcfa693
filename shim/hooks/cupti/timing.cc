#include "shim/hooks/cupti/timing.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "shim/core/handlers.h"
#include "shim/events/gpu_records.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/cupti/activity.h"
#include "shim/hooks/cupti/api.h"
#include "shim/hooks/cupti/launch_times.h"

namespace stallwatch::shim {
namespace {

using wire::GpuTimingState;

constexpr uint64_t kFlushPeriod = 50 * kMillisecond;
constexpr uint64_t kRestingPeriod = 10 * kSecond;
// Work that is still out so long after timing stopped has hung, or CUPTI is keeping an empty buffer.
constexpr uint64_t kLongestWaitForBuffers = 20 * kSecond;
constexpr uint64_t kLongestWaitAtExit = 500 * kMillisecond;
// CUPTI may wait for all the work that is queued, and a loop that never synchronises queues many seconds of
// it.
constexpr uint64_t kLongestWaitBeforeTeardown = 20 * kSecond;
constexpr uint64_t kLongestWaitForFlush = 5 * kSecond;

// CUPTI 13 may hand a buffer back a moment after the flush has returned.
constexpr uint64_t kLongestWaitForLastBuffers = 200 * kMillisecond;
// An old CUPTI is switched off while the GPU idles, unless the job goes this long without a synchronisation.
constexpr uint64_t kLongestWaitForIdleGpu = 3 * kSecond;

constexpr const char* kTooOld =
    "CUPTI is older than 13.0 Update 1, and may deadlock: kernel times are unknown; STALLWATCH_GPU=always "
    "takes them";
constexpr const char* kTooOldForMore =
    "CUPTI is older than 13.0 Update 1, and may deadlock: kernel times were taken only once";
constexpr const char* kTakenBefore = "a profiler holds CUPTI: kernel times are unknown";
constexpr const char* kTakenLater = "a profiler took over CUPTI: later kernel times are unknown";

enum class State : uint32_t {
  kUnattached,
  kOff,
  kOn,
  kTaken,    // Another client has CUPTI, and the collector has not been told.
  kExiting,  // The last flush is due.
  kEnded,
};

constinit std::atomic<State> state{State::kUnattached};  // This is also a futex.
constinit std::atomic<pid_t> attached_pid{0};            // A forked child has neither CUPTI nor the thread.
constinit CUpti_SubscriberHandle subscriber = nullptr;
constinit bool records_are_on = false;       // The mutex guards this.
constinit std::atomic<uint32_t> windows{0};  // This counts those after the first.
constinit std::atomic<bool> is_old_cupti{false};
constinit std::atomic<uint64_t> unwanted_since_ns{0};
constinit pthread_mutex_t cupti_mutex = PTHREAD_MUTEX_INITIALIZER;
STALLWATCH_THREAD_LOCAL bool holds_cupti = false;

timespec ToTimespec(uint64_t ns) {
  return {static_cast<time_t>(ns / kSecond), static_cast<long>(ns % kSecond)};
}

// This lock is held around calls that steer CUPTI. It is false if it could not be had in time.
class CuptiLock {
 public:
  explicit CuptiLock(uint64_t patience_ns) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline = ToTimespec(deadline.tv_sec * kSecond + deadline.tv_nsec + patience_ns);
    holds_cupti = pthread_mutex_timedlock(&cupti_mutex, &deadline) == 0;
  }
  ~CuptiLock() {
    if (holds_cupti) pthread_mutex_unlock(&cupti_mutex);
    holds_cupti = false;
  }
  CuptiLock(const CuptiLock&) = delete;
  CuptiLock& operator=(const CuptiLock&) = delete;

  explicit operator bool() const { return holds_cupti; }
};

bool Change(State from, State to) {
  if (!state.compare_exchange_strong(from, to)) return false;
  syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, INT32_MAX);
  return true;
}

void AwaitChange(State from, uint64_t patience_ns) {
  const timespec patience = ToTimespec(patience_ns);
  syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, from, &patience);
}

void AwaitEnd(uint64_t patience_ns) {
  const uint64_t deadline_ns = NowNs() + patience_ns;
  for (State now = state; now != State::kEnded && NowNs() < deadline_ns; now = state) {
    AwaitChange(now, 10 * kMillisecond);
  }
}

bool IsAttached() { return attached_pid.load() == getpid(); }

CUptiResult EnableRecords(bool on) {
  const auto set = on ? cupti.cuptiActivityEnable : cupti.cuptiActivityDisable;
  records_are_on = on;
  // The callbacks are switched on first and off last, so that every record has its launch.
  if (on) EnableLaunchCallbacks(subscriber, true);
  // Plain KERNEL records would make the GPU run one kernel at a time.
  const CUptiResult result = set(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  for (const auto kind :
       {CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET}) {
    set(kind);
  }
  if (!on) EnableLaunchCallbacks(subscriber, false);
  return result;
}

void Unsubscribe() {
  if (subscriber != nullptr) cupti.cuptiUnsubscribe(std::exchange(subscriber, nullptr));
}

// Needs the lock. This does not call cuptiFinalize, which races with the job's threads.
void Detach() {
  if (subscriber == nullptr) return;
  if (records_are_on) EnableRecords(false);
  FlushActivity(/*forced=*/true);
  Unsubscribe();
}

void WriteEnd(const Recording& recording, const char* blind_spot) {
  WriteGpuTiming(recording.Write(), GpuTimingState::kGone);
  recording.Write().BlindSpot(blind_spot);
}

void AwaitLastBuffers() {
  const uint64_t deadline_ns = NowNs() + kLongestWaitForLastBuffers;
  while (HasLentBuffers() && NowNs() < deadline_ns) usleep(2000);
}

void DeliverUntilEnd(const Recording& recording) {
  uint64_t written_ns = 0;
  uint64_t last_on_ns = 0;
  uint32_t windows_fetched = 0;
  // Between windows there is nothing to fetch, and each call to CUPTI is a risk.
  bool rests = false;
  for (bool was_on = true;;) {
    const State now = state;
    if (was_on || now == State::kOn) last_on_ns = NowNs();
    was_on = now == State::kOn;
    if (const CuptiLock lock(kFlushPeriod); lock && subscriber != nullptr) {
      if (now == State::kExiting && (records_are_on || (HasLentBuffers() && !rests))) Detach();
      // A CUDA call from any thread can spoil a capture.
      if (now != State::kExiting && !IsCapturing())
        FlushActivity(NowNs() - last_on_ns > kLongestWaitForBuffers);
    }
    if ((now == State::kExiting || now == State::kTaken) && !rests) AwaitLastBuffers();
    if (const uint64_t until_ns = DeliverActivity(recording); until_ns > written_ns) {
      written_ns = until_ns;
      WriteGpuTiming(recording.Write(), GpuTimingState::kDelivered, written_ns);
    }

    if (now == State::kExiting) return;
    if (now == State::kTaken) return WriteEnd(recording, kTakenLater);
    rests =
        now == State::kOff && (written_ns > last_on_ns || NowNs() - last_on_ns > 2 * kLongestWaitForBuffers);
    if (rests && is_old_cupti) {
      if (const CuptiLock lock(kLongestWaitForFlush); lock) Unsubscribe();
      return WriteEnd(recording, kTooOldForMore);
    }
    AwaitChange(now, kFlushPeriod);
    while (rests && state == State::kOff && windows == windows_fetched)
      AwaitChange(State::kOff, kRestingPeriod);
    // A window may have opened and closed again while this thread slept.
    if (const uint32_t opened = windows; opened != std::exchange(windows_fetched, opened)) {
      was_on = true;
      rests = false;
    }
  }
}

void* RunDelivery(void*) {
  pthread_setname_np(pthread_self(), "stallwatch-gpu");
  if (const Recording recording; recording) {
    DeliverUntilEnd(recording);
  } else if (const CuptiLock lock(kLongestWaitForFlush); lock) {
    Detach();
  }
  while (!Change(state, State::kEnded)) continue;
  return nullptr;
}

bool StartDelivery() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // The job's signals must not go to the new thread.
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, RunDelivery, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) pthread_detach(thread);
  return started;
}

// Waits briefly for the last records. It is safe to call again, and from a signal handler.
void FinishKernelTimes() {
  if (!IsAttached()) return;
  if (Change(State::kOn, State::kExiting) || Change(State::kOff, State::kExiting))
    AwaitEnd(kLongestWaitAtExit);
}
STALLWATCH_ADD_HANDLER(before_summary, FinishKernelTimes)

// `exit` goes on to tear CUPTI down, so this returns only once no thread is in a call that the shim made to
// CUPTI. If such a call hangs, this ends the process with `status`, and nothing is torn down.
void LeaveCuptiBeforeTeardown(int status) {
  // A thread that calls `exit` from inside CUPTI would be waiting for itself.
  if (!IsAttached() || holds_cupti) return;
  FinishKernelTimes();
  AwaitEnd(kLongestWaitBeforeTeardown);
  // The lock is held if another of the job's threads is just switching CUPTI on or off.
  if (state == State::kEnded && CuptiLock(kLongestWaitForFlush)) return;
  fcloseall();  // as `exit` would, it flushes the streams without waiting for their locks
  _exit(status);
}
STALLWATCH_ADD_HANDLER(before_teardown, LeaveCuptiBeforeTeardown)

// Needs the lock. Returns the blind spot if it fails.
const char* Attach() {
  if (IsUnderNsight()) return kTakenBefore;
  if (!LoadCuptiApi()) return "the job has loaded no CUPTI library: kernel times are unknown";
  // Several jobs are known to have hung in CUDA 11's CUPTI.
  const KernelTimes wanted = shared_process->cuda.times_wanted.load();
  if (cupti.cuda_major < 12 && wanted != KernelTimes::kYes) return kTooOld;
  int result = SubscribeToLaunches(&subscriber);
  if (result != CUPTI_SUCCESS) subscriber = nullptr;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) return kTakenBefore;
  is_old_cupti = result == CUPTI_SUCCESS && !CanSwitchOffSafely();
  if (is_old_cupti && wanted == KernelTimes::kLaterWindow) {
    Unsubscribe();
    return kTooOld;
  }
  if (result == CUPTI_SUCCESS) result = RegisterBuffers();
  if (result == CUPTI_SUCCESS) result = EnableRecords(true);
  if (result == CUPTI_SUCCESS) {
    attached_pid = getpid();
    state = State::kOn;
    // This handler is registered after CUPTI's own, so it runs before them.
    const auto at_exit = [](int status, void*) { LeaveCuptiBeforeTeardown(status); };
    if (on_exit(at_exit, nullptr) == 0 && StartDelivery()) return nullptr;
  }
  Detach();
  static constinit char text[80];
  std::snprintf(text, sizeof(text), "CUPTI does not start (error %d): kernel times are unknown", result);
  return text;
}

bool IsWanted() {
  const KernelTimes wanted = shared_process->cuda.times_wanted.load(std::memory_order_relaxed);
  return wanted == KernelTimes::kYes ||
         (wanted != KernelTimes::kNo && shared_process->cuda.has_captured.load() == 0);
}

bool MaySwitchOff() {
  if (!is_old_cupti || IsCapturing() || shared_process->cuda.last_launches.CountUnfinished() == 0)
    return true;
  if (unwanted_since_ns == 0) unwanted_since_ns = NowNs();
  return NowNs() - unwanted_since_ns >= kLongestWaitForIdleGpu;
}

// Needs the lock.
void Switch(const Recording& recording) {
  const State now = state;
  if (!IsWanted()) {
    if (now != State::kOn || !IsAttached() || !MaySwitchOff()) return;
    WriteGpuTiming(recording.Write(), GpuTimingState::kOff);
    EnableRecords(false);
    Change(State::kOn, State::kOff);
  } else if (now == State::kOff && IsAttached() && subscriber != nullptr && !is_old_cupti) {
    ++windows;
    if (EnableRecords(true) == CUPTI_SUCCESS) WriteGpuTiming(recording.Write(), GpuTimingState::kOn);
    Change(State::kOff, State::kOn);
  } else if (now == State::kUnattached || (now == State::kTaken && !IsAttached())) {
    const char* blind_spot = now == State::kTaken ? kTakenBefore : Attach();
    if (blind_spot == nullptr) {
      WriteGpuTiming(recording.Write(), GpuTimingState::kOn);
      return;
    }
    state = State::kEnded;
    WriteEnd(recording, blind_spot);
  }
}

}  // namespace

STALLWATCH_HOT void SwitchKernelTimes(const Recording& recording) {
  const State now = state.load(std::memory_order_relaxed);
  if (now == State::kEnded || IsWanted() == (now == State::kOn)) [[likely]] {
    return;
  }
  // If a flush holds the lock, the switch is left to the next boundary.
  if (const CuptiLock lock(0); lock) Switch(recording);
}

void PrepareKernelTimesForCapture() {
  if (!IsAttached()) return;
  const CuptiLock lock(kLongestWaitForFlush);
  if (const Recording recording; recording && lock && !IsWanted()) Switch(recording);
}

void GiveUpCupti() {
  if (holds_cupti || state == State::kEnded) return;  // CUPTI may call its own exports
  if (attached_pid != 0 && !IsAttached()) return;
  {
    const CuptiLock lock(kLongestWaitForFlush);
    if (Change(State::kUnattached, State::kTaken) || !IsAttached()) return;
    Detach();  // This is done even without the lock, since a profiler would free the shim's buffers.
    if (!Change(State::kOn, State::kTaken)) Change(State::kOff, State::kTaken);
  }
  AwaitEnd(kSecond);
}

}  // namespace stallwatch::shim
