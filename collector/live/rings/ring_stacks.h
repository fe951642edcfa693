// Translates the hashes by which one process's rings name Python stacks into the trace's ids.
//
// The shim writes a stack's frames once, and from then on only its hash. It remembers what it has written in
// a table of fixed size for each ring, and writes a stack again if another has taken its slot. This class
// mirrors those tables, so it knows which hashes must never be forgotten. The others are dropped when there
// are many, which bounds the memory even if the job shows new stacks without end.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "collector/live/observe/stack_table.h"

namespace stallwatch {

class RingStacks {
 public:
  RingStacks(StackTable& table, int pid) : table_(table), pid_(pid) {}

  // Takes a Stack record from the ring with the number `ring`.
  void Define(const pb::Stack& stack, uint32_t ring);
  // Replaces each hash in a record of any other kind with the trace's id, or with 0 if the hash is unknown.
  void Resolve(pb::Record& record);

 private:
  void ForgetReplaced();

  StackTable& table_;
  int pid_;
  absl::flat_hash_map<uint64_t, uint64_t> ids_;  // by hash
  // The hash in each slot of the shim's tables, by ring and slot. The shim will not define these stacks
  // again.
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint64_t> slots_;
  // A holder of memory may name its stack for as long as the job runs.
  absl::flat_hash_set<uint64_t> of_holders_;
  // The last stack that the StackTable had to shorten. It is kept whole in case the next record is an error
  // that points at it.
  std::optional<pb::Stack> shortened_;
};

}  // namespace stallwatch
