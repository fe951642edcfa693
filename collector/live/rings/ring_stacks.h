// Turns the hashes by which one process's rings name stacks into the trace's ids, in bounded memory.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "collector/live/observe/stack_table.h"

namespace stallwatch {

class RingStacks {
 public:
  RingStacks(StackTable& table, int pid) : table_(table), pid_(pid) {}

  void Define(const pb::Stack& stack, uint32_t ring);
  // Replaces the hashes in any other record.
  void Resolve(pb::Record& record);

 private:
  void ForgetReplaced();

  StackTable& table_;
  int pid_;
  absl::flat_hash_map<uint64_t, uint64_t> ids_;  // by hash
  // The hash in each place of each ring's table. The shim will not define these again.
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint64_t> places_;
  std::optional<pb::Stack> shortened_;  // the last one that the table had no room for
};

}  // namespace stallwatch
