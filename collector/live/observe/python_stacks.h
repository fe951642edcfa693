// Reads a process's Python stacks from outside, without stopping it or taking its GIL. Sampling therefore
// costs the job almost nothing, and works while the GIL is held for good.
//
// The interpreter goes on pushing and popping frames during a read, which can then be torn: it mixes two
// stacks, or leads into freed memory. A read that is seen to be torn is tried again, a few times. Names and
// lines are read only for a stack whose hash is new.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "collector/live/observe/process_memory.h"
#include "collector/live/observe/stack_table.h"
#include "proto/cpython/reader.h"

namespace stallwatch {

class PythonStacks {
 public:
  struct Thread {
    uint64_t state;  // the address of its PyThreadState
    int tid;         // 0 before Python 3.11
  };

  PythonStacks(int pid, const PythonRuntime& runtime, ProcessMemory& memory, StackTable& table)
      : pid_(pid), runtime_(runtime), memory_(memory), table_(table) {}

  // Returns the id of a thread's stack in the table, or nothing if every attempt was torn. The frames
  // of `inner_state`, a thread that works for this one, go on top.
  std::optional<uint64_t> Read(uint64_t thread_state, StackTable::Need need, uint64_t inner_state = 0);
  bool HasFrames(uint64_t thread_state);

  // Returns the id of a stack made of those of the frames that are suspended coroutines, or 0 if none is.
  uint64_t ReadSuspended(std::span<const uint64_t> frame_addresses);

  // Returns the other threads of the interpreter that `thread_state` belongs to.
  std::vector<Thread> Siblings(uint64_t thread_state);

 private:
  std::optional<uint64_t> ReadOnce(uint64_t thread_state, StackTable::Need need, uint64_t inner_state);
  std::optional<uint64_t> Intern(std::span<const PythonFrame> frames, StackTable::Need need);

  int pid_;
  PythonRuntime runtime_;
  ProcessMemory& memory_;
  StackTable& table_;
  absl::flat_hash_map<uint64_t, uint64_t> ids_by_hash_;
};

}  // namespace stallwatch
