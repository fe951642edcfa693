// Reads the calling thread's Python stack straight from the interpreter's frames. That needs no GIL, since
// only a thread itself changes its frames, and makes no Python object. The frames' layout is private to each
// version of CPython, so it is checked once before it is used.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "shim/core/thread.h"

namespace stallwatch::shim {

struct PyObject;

// Compares this version's layout with the current frame as the public API gives it. If they agree, the shim
// and the collector start reading stacks. Needs the GIL and a session.
bool EnableStacks();

// Returns the stack's id, or 0, and defines that id in the ring if it is new.
uint64_t CaptureStack(const Recording& recording);
// Does the same for the outer part of a walk into the recording's scratch, and moves that part to the
// scratch's start.
uint64_t CaptureOuterStack(const Recording& recording, std::span<const PythonFrame> frames);
// Does the same for code that a signal handler may call. The signal may have come while the interpreter
// pushed or popped a frame, so each address is checked before it is read.
uint64_t CaptureStackFromAnywhere(const Recording& recording);

// Does the same for the stepping thread, from a thread that it waits for. Each address is checked here too,
// in case it does not wait after all.
uint64_t CaptureSteppingStack(const Recording& recording);

// Returns as many of the innermost frames as fit, or none if stacks are not enabled.
std::span<PythonFrame> WalkOwnStack(std::span<PythonFrame> frames);

struct StackGlance {
  uint64_t hash = 0;          // This is 0 for a thread without frames, and is not the stack's id.
  uint64_t wanted_frame = 0;  // This is the innermost frame whose function has the wanted name, or 0.
};

// Tells one stack of the calling thread from another, in a few nanoseconds for each frame. `wanted_name` is
// the address of a function's name.
StackGlance GlanceAtOwnStack(uint64_t wanted_name);

bool FunctionIs(const PythonFrame& frame, std::string_view name);
bool FileContains(const PythonFrame& frame, std::string_view part);

// Finds the frames of a Python function that is never freed. Once the function has been found by name, it is
// recognised by the address of its code, which is cheaper.
class LastingFunction {
 public:
  static constexpr size_t kDeepest = 12;

  constexpr LastingFunction(std::string_view file_part, std::string_view name)
      : file_part_(file_part), name_(name) {}

  // Returns the address of the function's frame among the `depth` innermost, or 0. A thread without the GIL
  // must not call this while Python is finalising.
  uint64_t FindFrame(size_t depth);

 private:
  uint64_t FindFrameByName(size_t depth);

  std::string_view file_part_;
  std::string_view name_;
  std::atomic<uint64_t> code_ = 1;          // No code has this address.
  std::atomic<uint64_t> name_address_ = 0;  // Dynamo copies code, and may free the copies.
};

// Returns a number that is the same whenever one function's frame is at one instruction.
uint64_t PositionOf(uint64_t frame);
// Returns the address of the first argument of a function that takes only `*args`, or 0.
uint64_t FirstStarArgument(uint64_t frame);
// Returns the address of a function's first named argument, provided that no inner function captures it.
uint64_t FirstArgument(const PythonFrame& frame);
// Returns the first argument of any function on the calling thread's stack, or null. Needs the GIL.
PyObject* FirstArgumentIfAny(const PythonFrame& frame);
// Returns the address of an argument of a module's `_call_impl`, also if an inner function captures it. The
// frame must be the calling thread's.
uint64_t ArgumentOf(uint64_t frame, size_t index);
inline uint64_t SelfOf(uint64_t frame) { return ArgumentOf(frame, 0); }

}  // namespace stallwatch::shim
