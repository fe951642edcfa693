#include "shim/hooks/torch/operator_stack.h"

#include <algorithm>
#include <cstring>

#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

constexpr int kFramesOutsideTorch = 2;

// Choosing frames reads their files' names, so the result is kept under the hash of the whole stack.
struct ShortStack {
  uint64_t whole;
  uint64_t id;
};
constinit ShortStack short_stacks[1024] = {};

// Returns whether Inductor has generated the code, which is then no line that a user could change.
bool IsOfInductor(const PythonFrame& frame) {
  return FileContains(frame, "/torchinductor_") ||
         (FunctionIs(frame, "launcher") && FileContains(frame, "<string>"));
}

// Moves the frames that are kept to the front, and returns them.
std::span<const PythonFrame> ChooseFrames(std::span<PythonFrame> frames) {
  size_t kept = 0;
  int outside_torch = 0;
  for (const PythonFrame& frame : frames) {
    const bool is_installed = FileContains(frame, "-packages/") || FileContains(frame, "/lib/python3.");
    const bool is_torch = FileContains(frame, "/torch/") || IsOfInductor(frame);
    // A module's call tells a layer's own operators from those that the code around it asks for.
    const bool calls_module = is_torch && outside_torch == 0 && FunctionIs(frame, "_call_impl");
    outside_torch += is_torch ? 0 : 1;
    const bool is_wanted = !is_torch && (outside_torch <= kFramesOutsideTorch || !is_installed);
    if (kept == 0 || calls_module || is_wanted) frames[kept++] = frame;
    if (!is_torch && !is_installed && outside_torch >= kFramesOutsideTorch) break;
  }
  return frames.first(kept);
}

}  // namespace

uint64_t CaptureOperatorStack(const Recording& recording) {
  const std::span<PythonFrame> frames = WalkOwnStack(recording.scratch().frames);
  const uint64_t whole = HashFrames(frames);
  ShortStack& known = short_stacks[(whole >> 32) % std::size(short_stacks)];
  if (known.whole != whole) known = {whole, CaptureOuterStack(recording, ChooseFrames(frames))};
  return known.id;
}

uint64_t CaptureStackOfBlock(const Recording& recording) {
  std::span<PythonFrame> frames = WalkOwnStack(recording.scratch().frames);
  // `with torch.device(...)` puts a frame of its own inside the one that tells what a block is for.
  if (frames.size() > 1 && FileContains(frames.front(), "/torch/utils/_device.py"))
    frames = frames.subspan(1);
  size_t model = frames.size();
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    if (FunctionIs(frames[depth], "_call_impl")) model = depth;
  }
  const size_t inside = ChooseFrames(frames.first(model)).size();
  const std::span<const PythonFrame> outside = ChooseFrames(frames.subspan(model));
  std::memmove(frames.data() + inside, outside.data(), outside.size_bytes());
  return CaptureOuterStack(recording, frames.first(inside + outside.size()));
}

void ForgetOperatorStacks() { std::ranges::fill(short_stacks, ShortStack{}); }

}  // namespace stallwatch::shim
