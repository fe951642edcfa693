#include "collector/timeline/stacks.h"

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

void AddOuter(pb::Stack& stack, const char* file, const char* function) {
  stack.add_frame_indexes(stack.frames_size());
  pb::Frame& frame = *stack.add_frames();
  frame.set_file(file);
  frame.set_function(function);
}

TEST_CASE("a parent's frames say that a worker was forked, and nothing else") {
  pb::Stack definition;
  definition.set_id(1);
  AddOuter(definition, "train.py", "__getitem__");
  AddOuter(definition, "/site-packages/torch/utils/data/_utils/worker.py", "_worker_loop");
  AddOuter(definition, "/lib/python3.11/multiprocessing/popen_fork.py", "_launch");
  AddOuter(definition, "/site-packages/torch/utils/data/dataloader.py", "__iter__");
  AddOuter(definition, "train.py", "<module>");
  Stacks stacks;
  stacks.Add(definition);
  CHECK(stacks.FrameIndexes(1).size() == 2);
  CHECK(stacks.Activities(1) == (kLoaderWorker | kForked | kDoingWork));
}

}  // namespace
}  // namespace stallwatch
