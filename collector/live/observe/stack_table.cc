#include "collector/live/observe/stack_table.h"

#include <absl/hash/hash.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <utility>

#include "collector/knowledge/code_places.h"

namespace stallwatch {
namespace {

// The budget holds some ten thousand stacks of a real model.
constexpr size_t kBudgetBytes = 6 << 20;
// With each such amount beyond the budget, a stack must recur twice as often.
constexpr size_t kBytesForEachDoubling = 256 << 10;
constexpr uint64_t kMinOccurrences = 3;
constexpr size_t kCandidateSlots = 4096;
constexpr size_t kMaxShortenedStacks = 1024;
constexpr size_t kMaxStackDepth = 128;
// The collector's tables take about this much for each frame and each stack, beyond its text and its indexes.
constexpr size_t kBytesPerFrame = 350;
constexpr size_t kBytesPerStack = 300;

bool Calls(const std::string& source, std::string_view call) {
  const size_t start = source.find(call);
  return start == 0 ||
         (start != std::string::npos && !absl::ascii_isalnum(source[start - 1]) && source[start - 1] != '_');
}

}  // namespace

uint64_t StackTable::CountOccurrence(const pb::Stack& stack) {
  uint64_t hash = 0;
  for (const pb::Frame& frame : stack.frames())
    hash = absl::HashOf(hash, frame.file(), frame.function(), frame.line());
  candidates_.resize(kCandidateSlots);
  Candidate& candidate = candidates_[hash % kCandidateSlots];
  if (candidate.hash != hash) candidate = {.hash = hash};
  ++candidate.count;
  return candidate.count;
}

uint64_t StackTable::OccurrencesNeeded() const {
  const size_t doublings = std::min<size_t>((used_bytes_ - kBudgetBytes) / kBytesForEachDoubling, 32);
  return kMinOccurrences << doublings;
}

uint32_t StackTable::AddFrame(const pb::Frame& frame, int pid) {
  const auto [index, definition] = numbering_.AddFrame(frame);
  if (definition == nullptr) return index;
  AddSource(*definition, pid);
  if (Calls(definition->source(), "input(") || Calls(definition->source(), "getpass("))
    prompting_frames_.insert(index);
  frame_activities_.push_back(FrameActivities(frame.file(), frame.function()));
  used_bytes_ += kBytesPerFrame + 2 * definition->ByteSizeLong();
  return index;
}

uint64_t StackTable::AddStack(const std::vector<uint32_t>& indexes) {
  pb::Record record;
  const auto [id, is_new] = numbering_.AddStack(indexes, *record.mutable_stack());
  if (!is_new) return id;
  uint32_t activities = 0;
  for (const uint32_t index : indexes) activities = AddOuterFrame(activities, frame_activities_[index]);
  // A stack of this depth has lost its outer frames, so the script's own frame is assumed to be among them.
  if (indexes.size() >= kMaxStackDepth) activities |= kInScript;
  activities_.push_back(activities);
  if (prompting_frames_.contains(indexes.front())) prompts_.insert(id);
  sink_(record);
  return id;
}

// Adds a stand-in for a stack that is not admitted. The stand-in keeps the innermost known frame, and each
// frame that adds to what is known of the thread's activity.
uint64_t StackTable::AddShortened(const std::vector<uint32_t>& known_indexes) {
  has_shortened_ = true;
  std::vector<uint32_t> kept;
  uint32_t shown = 0;
  for (const uint32_t index : known_indexes) {
    if (kept.empty() || (frame_activities_[index] & ~shown) != 0) kept.push_back(index);
    shown |= frame_activities_[index];
  }
  // The frames that are left out were at work, so the shortened stack must not pass for that of an idle
  // worker.
  const auto shows_idling = [&](uint32_t index) {
    return (frame_activities_[index] & (kAwaitingWork | kInEventLoop)) != 0;
  };
  std::erase_if(kept, shows_idling);
  const uint64_t known = numbering_.FindStack(kept);
  if (known != 0 || kept.empty() || shortened_stacks_ == kMaxShortenedStacks) return known;
  ++shortened_stacks_;
  return AddStack(kept);
}

StackTable::Entry StackTable::Intern(const pb::Stack& stack, int pid, Need need) {
  if (stack.frames().empty()) return {};
  std::vector<uint32_t> indexes;
  for (const pb::Frame& frame : stack.frames()) {
    if (const std::optional<uint32_t> index = numbering_.FindFrame(frame)) indexes.push_back(*index);
  }
  const uint64_t known =
      std::cmp_equal(indexes.size(), stack.frames_size()) ? numbering_.FindStack(indexes) : 0;
  if (known != 0) return {.id = known};
  if (used_bytes_ >= kBudgetBytes && need != Need::kWhole) {
    const uint64_t occurrences = CountOccurrence(stack);
    if (occurrences < OccurrencesNeeded()) return {.id = AddShortened(indexes), .is_whole = false};
  }

  indexes.clear();
  for (const pb::Frame& frame : stack.frames()) indexes.push_back(AddFrame(frame, pid));
  used_bytes_ += kBytesPerStack + 2 * sizeof(uint32_t) * indexes.size();
  return {.id = AddStack(indexes)};
}

}  // namespace stallwatch
