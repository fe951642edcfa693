// Gives queued operations their times, and retires them as the clock passes.
//
// Nothing executes. An operation's start and end are worked out as soon as all before it are known, so
// the timeline does not depend on when a thread next looks at it, however busy the machine is.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "core/work.h"

namespace fake_gpu {

class Scheduler {
 public:
  static Scheduler& Get();

  // The lock also guards every Stream, Event and Capture.
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }

  // These four need the lock.
  void Enqueue(Stream& stream, Operation operation);
  // Returns a span that ends when everything that is in the stream at this moment has ended.
  std::shared_ptr<Span> Mark(Stream& stream);
  // Brings all streams up to the clock, and returns its reading.
  Nanos Advance();
  std::vector<Stream*> BusyStreams() const { return busy_; }

  // Spins, without the lock, until `time` is known and has passed or a kernel faults.
  cudaError_t Wait(const std::atomic<Nanos>& time, bool sleep = false);

  // Keeps collectives, the log and NVML's view moving while the program makes no call.
  void StartThread();

 private:
  struct KernelTime {
    Nanos total = 0;
    Nanos counted_until = 0;
    std::deque<std::pair<Nanos, Nanos>> history;  // of a moment and the total then
  };

  void CountKernelTime(const Stream& stream, const Operation& operation, Nanos now);
  bool Schedule(Stream& stream);
  void Retire(Stream& stream, Nanos now);
  void Publish(Nanos now);
  void Run();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::once_flag started_;
  std::vector<Stream*> busy_;
  int unresolved_ = 0;  // operations that wait for their Completion
  std::array<KernelTime, kMaxDevices> kernel_times_{};
};

}  // namespace fake_gpu
