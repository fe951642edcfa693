// Looks at one process's threads from outside, for the samples that give findings their lines and for the
// snapshots of a stuck job.
//
// A sample is of the stepping thread, whose time is split into phases. While that waits for a GPU's backward
// pass, the frames and the state of the thread that runs the pass go on top. A sample joins three sources:
// the Python stack from the process's memory, the wait that the shim has noted in shared memory, and the
// thread's state from /proc. The thread runs on between those reads, so they may disagree. That is rare
// enough not to matter among many samples, but a snapshot is evidence by itself, and is read again if the
// thread has moved.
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
    pb::InOperator in_operator = pb::OPERATOR_UNKNOWN;
    uint64_t gil_holder = 0;
    uint64_t cpu_ns = 0;  // the CPU time that the thread has used so far
  };

  Sampler(int pid, SharedProcess& shared, Descriptor memory, StackTable& stacks)
      : pid_(pid), shared_(shared), memory_(pid, std::move(memory)), stacks_(stacks), stat_(pid) {}
  Sampler(const Sampler&) = delete;

  // Takes a sample of the stepping thread. Returns nothing if its stack could not be read whole, or if it is
  // exiting.
  std::optional<Reading> Read();
  // Returns the stack of the suspended coroutines among frames that the stepping thread once had, or 0 if
  // there is none.
  uint64_t ReadSuspended(std::span<const uint64_t> frame_addresses);
  // Adds every Python thread to the snapshot, the stepping one first.
  void AddThreads(pb::Snapshot& snapshot);

  const SharedThread& stepping_thread() const;
  const Reading& latest() const { return latest_; }
  StackMeter& meter() { return meter_; }
  bool ReadsStdin() const;
  // Returns whether the thread that trained has ended, so that the main thread is sampled in its place.
  bool HasTrainerEnded() const;
  // Returns whether the main thread has left the script, and runs exit handlers or waits for the other
  // threads.
  bool HasScriptEnded() const;
  // Returns whether the process's memory is closed to the collector, so that no sample has a stack.
  bool IsDenied() const;

  bool is_loader_worker() const { return is_loader_worker_ || shared_.is_loader_worker.load() != 0; }
  // Returns whether a sample has caught the process in a rendezvous of torch.distributed.
  bool has_begun_rendezvous() const { return has_begun_rendezvous_; }

  std::optional<ProcStat> Stat() const { return stat_.Read(); }
  // Returns whether the process has died, or has replaced itself with another program.
  bool IsGone() const;
  // For a process that IsGone, returns whether it called `exec` and did not die.
  bool RunsAnotherProgram() const;

 private:
  PythonStacks* Python();
  pb::WaitKind SteppingWait() const;
  // Returns the thread that runs Python inside a GPU's backward pass while the stepping thread waits, or
  // null.
  const SharedThread* FindPythonInBackward();
  pb::InOperator ReadInOperator(const SharedThread& thread);
  uint64_t ReadGilHolder();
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
  bool has_begun_rendezvous_ = false;
  bool has_seen_script_ = false;
};

}  // namespace stallwatch
