// Finds the stack and the module that allocate a block, without the GIL.
//
// Every listed block gets its stack, since the step in which memory runs out cannot be known beforehand. That
// is affordable because a stack is only hashed. Its frames are read by name the first time alone.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

struct PyObject;

struct BlockPlace {
  uint64_t stack = 0;
  uint64_t module = 0;  // This is the address of the innermost module that the thread is in, or 0.
  const PyObject* module_type = nullptr;
  bool has_frames = false;
};

BlockPlace PlaceOfNewBlock();

// Python frees the frames of daemon threads as it ends, though they may still be in an operator. This makes
// it wait first until none of them reads its frames here. Needs the GIL, and may be called again.
void GuardFramesAtExit();

}  // namespace stallwatch::shim
