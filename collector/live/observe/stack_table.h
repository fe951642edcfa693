// Numbers frames and stacks for a trace, and defines each there once, with its line of source.
//
// A definition is kept for the whole run, here and by every reader, and recursive or generated code can show
// new stacks without end. So they have a budget. Beyond it a stack gets in only by recurring, and must recur
// ever more often as more get in. Until then it is shortened to frames that are already known. A line that
// takes much time, or at which the job hangs, recurs.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <vector>

#include "collector/base/record_sink.h"
#include "collector/base/stack_numbering.h"
#include "collector/live/observe/source_lines.h"

namespace stallwatch {

class StackTable {
 public:
  // kWhole is for the few stacks that an error may point at.
  enum class Need { kWithinBudget, kWhole };

  struct Entry {
    uint64_t id = 0;  // 0 for the empty stack
    bool is_whole = true;
  };

  explicit StackTable(RecordSink sink) : sink_(std::move(sink)) {}

  // Takes a stack in its form for rings. `pid` resolves relative paths.
  Entry Intern(const pb::Stack& stack, int pid, Need need = Need::kWithinBudget);

  // The Activity bits of an interned stack.
  uint32_t Activities(uint64_t id) const { return id < activities_.size() ? activities_[id] : 0; }

  // Whether its innermost line calls `input` or `getpass`, whose waits no wrapper sees.
  bool AsksForInput(uint64_t id) const { return prompts_.contains(id); }

  void AddSource(pb::Frame& frame, int pid) { sources_.AddTo(frame, pid); }

  bool has_shortened() const { return has_shortened_; }

 private:
  struct Sighting {
    uint64_t hash = 0;
    uint64_t count = 0;
  };

  bool HasRecurredEnough(const pb::Stack& stack);
  uint32_t AddFrame(const pb::Frame& frame, int pid);
  uint64_t AddStack(const std::vector<uint32_t>& indexes);
  uint64_t AddShortened(const std::vector<uint32_t>& known_indexes);

  RecordSink sink_;
  StackNumbering numbering_;
  SourceLines sources_;
  std::vector<uint32_t> frame_activities_;
  std::vector<uint32_t> activities_ = {0};
  absl::flat_hash_set<uint32_t> prompting_frames_;
  absl::flat_hash_set<uint64_t> prompts_;
  std::vector<Sighting> sightings_;
  size_t used_bytes_ = 0;
  size_t shortened_stacks_ = 0;
  bool has_shortened_ = false;
};

}  // namespace stallwatch
