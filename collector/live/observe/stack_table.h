// Numbers the frames and stacks of a trace, and writes the definition of each once, with its line of source.
//
// A definition is kept for the whole run, here and by every reader, and recursive or generated code can show
// new stacks without end. Definitions therefore have a budget of memory. Once the budget is spent, a new
// stack is admitted only after it has been seen three times, and that number doubles with each further 256
// KiB. Until then the stack is shortened to a few frames that are already known.
//
// The hazard is to lose the line that a finding needs. But a line that takes much time, or at which the job
// hangs, is seen again and again, and the stack of an error is admitted at once.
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
  // kWhole admits a stack whatever the budget says. It is for the few stacks that an error may point at.
  enum class Need { kWithinBudget, kWhole };

  struct Entry {
    uint64_t id = 0;       // 0 for the empty stack
    bool is_whole = true;  // false if `id` is that of a shortened stack
  };

  explicit StackTable(RecordSink sink) : sink_(std::move(sink)) {}

  // Returns the trace's id for a stack that lists its frames, as one in a ring does. `pid` resolves relative
  // paths.
  Entry Intern(const pb::Stack& stack, int pid, Need need = Need::kWithinBudget);

  // Returns the Activity bits of an interned stack, which say what a thread with that stack is doing.
  uint32_t Activities(uint64_t id) const { return id < activities_.size() ? activities_[id] : 0; }

  // Returns whether the stack's innermost line calls `input` or `getpass`, whose waits the shim does not see.
  bool AsksForInput(uint64_t id) const { return prompts_.contains(id); }

  void AddSource(pb::Frame& frame, int pid) { sources_.AddTo(frame, pid); }

  bool has_shortened() const { return has_shortened_; }

 private:
  // Counts how often a stack that has not been admitted was seen. A stack that falls on the same slot starts
  // the count anew.
  struct Candidate {
    uint64_t hash = 0;
    uint64_t count = 0;
  };

  // Notes that the stack was seen, and returns how often it has been.
  uint64_t CountOccurrence(const pb::Stack& stack);
  // Returns how often a stack must be seen to be admitted, once the budget is spent.
  uint64_t OccurrencesNeeded() const;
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
  std::vector<Candidate> candidates_;
  size_t used_bytes_ = 0;
  size_t shortened_stacks_ = 0;
  bool has_shortened_ = false;
};

}  // namespace stallwatch
