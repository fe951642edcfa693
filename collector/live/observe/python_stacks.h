// Reads a process's Python stacks from outside, without stopping it or taking its GIL.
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
    uint64_t state;
    int tid;  // 0 before Python 3.11
  };

  PythonStacks(int pid, const PythonRuntime& runtime, ProcessMemory& memory, StackTable& table)
      : pid_(pid), runtime_(runtime), memory_(memory), table_(table) {}

  // The stack's id in the table; nothing if every attempt was torn.
  std::optional<uint64_t> Read(uint64_t thread_state, StackTable::Need need);

  // The stack of those frames that are suspended coroutines now; 0 if none is.
  uint64_t ReadSuspended(std::span<const uint64_t> frame_addresses);

  // The other threads of the interpreter that `thread_state` belongs to.
  std::vector<Thread> Siblings(uint64_t thread_state);

 private:
  std::optional<uint64_t> ReadOnce(uint64_t thread_state, StackTable::Need need);
  std::optional<uint64_t> Intern(std::span<const PythonFrame> frames, StackTable::Need need);

  int pid_;
  PythonRuntime runtime_;
  ProcessMemory& memory_;
  StackTable& table_;
  absl::flat_hash_map<uint64_t, uint64_t> ids_by_hash_;
};

}  // namespace stallwatch
