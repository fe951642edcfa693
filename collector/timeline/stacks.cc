#include "collector/timeline/stacks.h"

namespace stallwatch {

void Stacks::Add(const pb::Stack& definition) {
  if (definition.id() != stacks_.size()) return;
  for (const pb::Frame& frame : definition.frames()) {
    frames_.push_back(frame);
    frame_activities_.push_back(FrameActivities(frame.file(), frame.function()));
  }
  Stack& stack = stacks_.emplace_back();
  for (const uint32_t index : definition.frame_indexes()) {
    if (index >= frames_.size()) break;
    // A forked worker still has the frames in which its parent started it. They say only that it was forked.
    if ((stack.activities & kLoaderWorker) == 0) stack.frames.push_back(index);
    stack.activities = AddOuterFrame(stack.activities, frame_activities_[index]);
  }
}

const pb::Frame* Stacks::LineToBlame(uint64_t id, Blame blame) const {
  const pb::Frame* best = nullptr;
  Owner best_owner = Owner::kPython;
  for (const uint32_t index : Find(id).frames) {
    const pb::Frame& frame = frames_[index];
    const Owner owner = OwnerOf(frame);
    if (owner == Owner::kUser || (owner == Owner::kLibrary && blame == Blame::kInnermost)) return &frame;
    if (best == nullptr || owner < best_owner) {
      best = &frame;
      best_owner = owner;
    }
    if ((frame_activities_[index] & kFrameworkLoop) != 0) break;
  }
  return best;
}

}  // namespace stallwatch
