// Looks at one process's threads from outside.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "collector/live/observe/activity_meters.h"
#include "collector/live/observe/proc.h"
#include "collector/live/observe/python_stacks.h"
#include "proto/shared_memory.h"

namespace stallwatch {

class Sampler {
 public:
  struct Reading {
    uint64_t time_ns = 0;
    uint64_t stack = 0;
    pb::WaitKind wait = pb::WAIT_NONE;
    pb::ThreadState state = pb::THREAD_RUNNING;
    uint64_t cpu_ns = 0;  // that the thread has used so far
  };

  Sampler(int pid, SharedProcess& shared, Descriptor memory, StackTable& stacks)
      : pid_(pid), shared_(shared), memory_(pid, std::move(memory)), stacks_(stacks), stat_(pid) {}
  Sampler(const Sampler&) = delete;

  // Of the stepping thread. Nothing if its stack could not be read whole.
  std::optional<Reading> Read();
  // The stack of the suspended coroutines among frames that the stepping thread once had; 0 if there is none.
  uint64_t ReadSuspended(std::span<const uint64_t> frame_addresses);
  // Every Python thread, the stepping one first.
  void AddThreads(pb::Snapshot& snapshot);

  const SharedThread& stepping_thread() const;
  const Reading& latest() const { return latest_; }
  StackMeter& meter() { return meter_; }
  bool ReadsStdin() const;
  // The thread that trained has ended, and the main thread is sampled in its place.
  bool HasTrainerEnded() const;
  // The main thread runs exit handlers, or waits for the other threads.
  bool HasScriptEnded() const;
  // Whether its memory is closed to us, so that no sample has a stack.
  bool IsDenied() const;

  bool is_loader_worker() const { return is_loader_worker_ || shared_.is_loader_worker.load() != 0; }
  bool has_sought_peers() const { return has_sought_peers_; }

  std::optional<ProcStat> Stat() const { return stat_.Read(); }
  // It has died, or replaced itself with another program.
  bool IsGone() const;
  bool RunsAnotherProgram() const;

 private:
  PythonStacks* Python();
  pb::WaitKind SteppingWait() const;
  uint64_t StackOf(const PythonStacks::Thread& thread);
  pb::ThreadState StateOf(const PythonStacks::Thread& thread) const;
  pb::Snapshot::Thread Describe(const PythonStacks::Thread& thread, uint64_t stack);
  pb::Snapshot::Thread DescribeStepping(const PythonStacks::Thread& thread);

  int pid_;
  SharedProcess& shared_;
  ProcessMemory memory_;
  StackTable& stacks_;
  std::optional<PythonStacks> python_;
  StatFile stat_;
  StatFile thread_stat_;
  int thread_stat_tid_ = 0;
  StackMeter meter_;
  Reading latest_;
  uint64_t failures_in_a_row_ = 0;
  bool has_read_stack_ = false;
  bool is_loader_worker_ = false;
  bool has_sought_peers_ = false;
  bool has_seen_script_ = false;
};

}  // namespace stallwatch
