// Where one CPython version keeps what a stack walk needs. Values are byte offsets unless they say otherwise.
#pragma once

#include <cstdint>

namespace stallwatch {

inline constexpr int16_t kNoField = -1;

// The byte of a str that tells its form, and two of its bits. They are the same in every supported version.
inline constexpr uint64_t kTextState = 32;
inline constexpr uint8_t kCompactText = 0x20;
inline constexpr uint8_t kAsciiText = 0x40;
inline constexpr uint64_t kReferenceTags = 3;  // From 3.14, frames keep flags in a pointer's low bits.

struct PythonLayout {
  int16_t minor_version = 0;  // This is 0 if stacks cannot be read.
  int16_t thread_previous = kNoField;
  int16_t thread_next = kNoField;
  int16_t thread_native_id = kNoField;
  int16_t thread_cframe = kNoField;  // Where this is present, `thread_frame` is an offset into the cframe.
  int16_t thread_frame = kNoField;
  int16_t frame_previous = kNoField;
  int16_t frame_code = kNoField;
  int16_t frame_instruction = kNoField;
  int16_t frame_locals = kNoField;
  int16_t frame_owner = kNoField;
  int16_t last_python_owner = kNoField;  // This is a value. Frames with a greater owner mark an entry from C.
  int16_t frame_state = kNoField;        // From 3.11 this byte lies before the frame, in the coroutine.
  int16_t executing_state = kNoField;    // This is a value. Frames with a lesser state are suspended.
  int16_t frame_stack_top = kNoField;    // Before 3.10, this pointer is null unless the frame is suspended.
  int16_t code_flags = kNoField;
  int16_t code_file = kNoField;
  int16_t code_name = kNoField;
  int16_t code_first_line = kNoField;
  int16_t code_line_table = kNoField;
  int16_t code_instructions = kNoField;  // Where these are present, `frame_instruction` points into them.
  int16_t ascii_text = kNoField;
  int16_t wide_text = kNoField;
  int16_t bytes_data = kNoField;
  int16_t tuple_items = kNoField;
};

// What a reader needs to know about one running interpreter.
struct PythonRuntime {
  PythonLayout layout;
  uint64_t code_type = 0;  // The address of PyCode_Type, by which a torn read is recognised.
};

}  // namespace stallwatch
