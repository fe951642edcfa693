// The calling thread's Python stack. It needs no GIL, since only a thread itself changes its frames.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// Holds this version's layout against the current frame as the public API gives it. If they agree, the shim
// and the collector start reading stacks. Needs the GIL and a session.
bool EnableStacks();

// Returns the stack's id, or 0, and defines that id in the ring if it is new.
uint64_t CaptureStack(const Recording& recording);
// The same for the outer part of a walk into the recording's scratch, which it moves to the scratch's start.
uint64_t CaptureOuterStack(const Recording& recording, std::span<const PythonFrame> frames);
// The same for code that a signal handler may call. The signal may have come while the interpreter pushed or
// popped a frame, so each address is checked before it is read.
uint64_t CaptureStackFromAnywhere(const Recording& recording);

// The innermost frames, as many as fit; none if stacks are not enabled.
std::span<PythonFrame> WalkOwnStack(std::span<PythonFrame> frames);

bool FunctionIs(const PythonFrame& frame, std::string_view name);
bool FileContains(const PythonFrame& frame, std::string_view part);

// A function that is never freed. Once found, it is known by the address of its code, which is cheaper.
class LastingFunction {
 public:
  static constexpr size_t kDeepest = 12;

  constexpr LastingFunction(std::string_view file_part, std::string_view name)
      : file_part_(file_part), name_(name) {}

  // The address of its frame among the `depth` innermost, or 0. Not during finalisation without the GIL.
  uint64_t FindFrame(size_t depth);

 private:
  uint64_t FindFrameByName(size_t depth);

  std::string_view file_part_;
  std::string_view name_;
  std::atomic<uint64_t> code_ = 1;          // no address
  std::atomic<uint64_t> name_address_ = 0;  // since Dynamo makes copies of code, and may free them
};

// For a function that takes only `*args`: the address of the first of them, or 0.
uint64_t FirstStarArgument(uint64_t frame);
// The first argument of a function that names it, if no inner function captures it.
uint64_t FirstArgument(const PythonFrame& frame);

}  // namespace stallwatch::shim
