#include "collector/timeline/stacks.h"

namespace stallwatch {
namespace {

// A comprehension or a lambda has a frame of its own, with a name in angle brackets.
bool IsPartOfLine(const pb::Frame& inner, const pb::Frame& outer) {
  return inner.line() == outer.line() && inner.function().starts_with('<') && inner.file() == outer.file();
}

}  // namespace

void Stacks::Add(const pb::Stack& definition) {
  if (definition.id() != stacks_.size()) return;
  for (const pb::Frame& frame : definition.frames()) {
    frames_.push_back(frame);
    const uint32_t function =
        functions_.try_emplace({frame.file(), frame.function()}, functions_.size()).first->second;
    frame_facts_.push_back({FrameActivities(frame.file(), frame.function()), function, OwnerOf(frame)});
  }
  Stack& stack = stacks_.emplace_back();
  for (const uint32_t index : definition.frame_indexes()) {
    if (index >= frames_.size()) break;
    // A forked worker still has the frames in which its parent started it. They say only that it was forked.
    if ((stack.activities & kLoaderWorker) == 0) stack.frames.push_back(index);
    stack.activities = AddOuterFrame(stack.activities, ActivitiesAt(index));
  }
}

const pb::Frame& Stacks::InnermostFrame(uint64_t id) const {
  const std::span<const uint32_t> frames = FrameIndexes(id);
  return frames.empty() ? pb::Frame::default_instance() : FrameAt(frames.front());
}

Owner Stacks::OwnerOf(const pb::Frame& frame) const {
  if (IsGeneratedCode(frame.file(), frame.function())) return Owner::kTorch;
  const Owner by_path = OwnerOfFile(frame.file(), torch_folder_);
  return by_path == Owner::kUser && frame.package_start() > 0 ? Owner::kLibrary : by_path;
}

void Stacks::SetTorchFolder(const std::string& folder) {
  if (folder == torch_folder_) return;
  torch_folder_ = folder;
  for (size_t index = 0; index < frames_.size(); ++index) frame_facts_[index].owner = OwnerOf(frames_[index]);
}

const pb::Frame* Stacks::LineToBlame(uint64_t id, Blame blame) const {
  const pb::Frame* best = nullptr;
  Owner best_owner = Owner::kPython;
  const std::vector<uint32_t>& frames = Find(id).frames;
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    const uint32_t index = frames[depth];
    const pb::Frame& frame = frames_[index];
    if (depth + 1 < frames.size() && IsPartOfLine(frame, frames_[frames[depth + 1]])) continue;
    const Owner owner = OwnerAt(index);
    if (owner == Owner::kUser || (owner == Owner::kLibrary && blame == Blame::kInnermost)) return &frame;
    if ((best == nullptr || owner < best_owner) && !IsGeneratedCode(frame.file(), frame.function())) {
      best = &frame;
      best_owner = owner;
    }
    if ((ActivitiesAt(index) & kFrameworkLoop) != 0 && blame != Blame::kUserOnly) break;
  }
  return best;
}

}  // namespace stallwatch
