// Numbers frames and stacks for a trace, and defines each there once, with its line of source.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <string>
#include <vector>

#include "collector/common/stack_numbering.h"
#include "collector/ingest/record_sink.h"

namespace stallwatch {

class StackTable {
 public:
  explicit StackTable(RecordSink sink) : sink_(std::move(sink)) {}

  // Takes a stack in its form for rings. `pid` resolves relative paths. The empty stack's id is 0.
  uint64_t Intern(const pb::Stack& stack, int pid);

  // The Activity bits of an interned stack.
  uint32_t Activities(uint64_t id) const { return id < activities_.size() ? activities_[id] : 0; }

  // Whether its innermost line calls `input` or `getpass`, whose waits no wrapper sees.
  bool AsksForInput(uint64_t id) const { return prompts_.contains(id); }

  void AddSource(pb::Frame& frame, int pid);

 private:
  RecordSink sink_;
  StackNumbering numbering_;
  std::vector<uint32_t> frame_activities_;
  std::vector<uint32_t> activities_ = {0};
  absl::flat_hash_set<uint32_t> prompting_frames_;
  absl::flat_hash_set<uint64_t> prompts_;
  absl::flat_hash_map<std::string, std::string> sources_;
  size_t source_bytes_ = 0;
};

}  // namespace stallwatch
