#include "collector/knowledge/stack_activities.h"

#include "collector/knowledge/code_places.h"

namespace stallwatch {

void StackActivities::Add(const pb::Stack& definition) {
  if (definition.id() != of_stacks_.size()) return;
  for (const pb::Frame& frame : definition.frames())
    of_frames_.push_back(FrameActivities(frame.file(), frame.function()));
  uint32_t activities = 0;
  for (const uint32_t index : definition.frame_indexes()) {
    if (index >= of_frames_.size()) break;
    activities = AddOuterFrame(activities, of_frames_[index]);
  }
  of_stacks_.push_back(activities);
}

}  // namespace stallwatch
