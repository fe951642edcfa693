// Reads CPython's frames through a `Memory`, which has `bool Read(uint64_t address, void* out, size_t size)`.
//
// The shim reads its own thread with this, and the collector reads a job that keeps running, whose frames may
// change or be freed halfway through a walk. The reader therefore allocates nothing and trusts nothing: it
// checks each code object's type, bounds each loop, and reports a walk that fails a check as torn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "proto/cpython/layout.h"
#include "proto/cpython/line_table.h"

namespace stallwatch {

// A frame as addresses in the job, which are resolved to text only for stacks that have not been seen before.
struct PythonFrame {
  uint64_t address;
  uint64_t file;
  uint64_t name;
  uint64_t line_table;
  int32_t first_line;
  int32_t instruction;  // This offset is in bytes, and negative before the first instruction runs.
};

// The hash also covers the code's name and first line, because a freed code object's addresses are used
// again.
inline uint64_t HashFrames(std::span<const PythonFrame> frames) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  uint64_t hash = frames.size();
  for (const PythonFrame& frame : frames) {
    const uint64_t position =
        uint64_t{static_cast<uint32_t>(frame.first_line)} << 32 | static_cast<uint32_t>(frame.instruction);
    for (const uint64_t word : {frame.file, frame.name ^ frame.line_table << 17, position}) {
      hash = (hash ^ word) * kOddMultiplier;
      hash ^= hash >> 29;
    }
  }
  return hash | 1;  // The hash is never 0, which means no stack.
}

template <typename Memory>
class PythonReader {
 public:
  static constexpr int kTorn = -1;

  PythonReader(const PythonRuntime& runtime, Memory& memory)
      : layout_(runtime.layout), code_type_(runtime.code_type), memory_(memory) {}

  // Fills `frames`, innermost first, and returns how many there are, or kTorn.
  int Walk(uint64_t thread_state, std::span<PythonFrame> frames) {
    uint64_t holder = thread_state;
    uint64_t address = 0;
    if (layout_.thread_cframe != kNoField && !Load(thread_state + layout_.thread_cframe, holder))
      return kTorn;
    if (!Load(holder + layout_.thread_frame, address)) return kTorn;
    size_t count = 0;
    for (size_t visited = 0; address != 0 && count < frames.size(); ++visited) {
      if (visited > 2 * frames.size() + 2) return kTorn;  // Entry frames form a cycle.
      int8_t owner = 0;
      if (layout_.frame_owner != kNoField && !Load(address + layout_.frame_owner, owner)) return kTorn;
      const bool runs_python = layout_.frame_owner == kNoField || owner <= layout_.last_python_owner;
      if (runs_python && !ReadFrame(address, frames[count])) return kTorn;
      if (runs_python) ++count;
      if (!Load(address + layout_.frame_previous, address)) return kTorn;
    }
    return static_cast<int>(count);
  }

  // Returns whether the frame is a generator's or a coroutine's, which forgets its caller whenever it yields.
  bool CanYield(const PythonFrame& frame) {
    return (CodeFlags(frame) & (kGeneratorFlag | kCoroutineFlag | kAsyncGeneratorFlag)) != 0;
  }

  // Reads the frame that was once seen at `address`, if a coroutine that is suspended has it now. The memory
  // may have been freed since, but a coroutine is marked as ended before that.
  bool ReadSuspendedCoroutine(uint64_t address, PythonFrame& frame) {
    if (!ReadFrame(address, frame) || (CodeFlags(frame) & kCoroutineFlag) == 0) return false;
    if (layout_.frame_stack_top != kNoField) {
      uint64_t stack_top = 0;
      return Load(address + layout_.frame_stack_top, stack_top) && stack_top != 0;
    }
    int8_t state = 0;
    return Load(address + layout_.frame_state, state) && state < layout_.executing_state;
  }

  // Returns the str at `address` as UTF-8 in `buffer`, cut to fit; empty if it is unreadable.
  std::string_view Text(uint64_t address, std::span<char> buffer) {
    int64_t length = 0;
    uint8_t state = 0;
    if (!Load(address + kObjectSize, length) || !Load(address + kTextState, state)) return {};
    const size_t width = (state >> 2) & 7;
    if (length < 0 || (state & kCompactText) == 0 || (width != 1 && width != 2 && width != 4)) return {};
    if ((state & kAsciiText) != 0) {
      const size_t size = static_cast<size_t>(length) < buffer.size() ? length : buffer.size();
      if (!memory_.Read(address + layout_.ascii_text, buffer.data(), size)) return {};
      return {buffer.data(), size};
    }
    size_t size = 0;
    for (int64_t i = 0; i < length && size + 4 <= buffer.size(); ++i) {
      uint32_t code_point = 0;
      if (!memory_.Read(address + layout_.wide_text + i * width, &code_point, width)) return {};
      size += EncodeUtf8(code_point, buffer.data() + size);
    }
    return {buffer.data(), size};
  }

  int Line(const PythonFrame& frame) {
    int64_t size = 0;
    if (!Load(frame.line_table + kObjectSize, size) || size > kLongestCode) return 0;
    int64_t position = 0;
    const auto next_byte = [&]() -> int {
      uint8_t byte = 0;
      if (position >= size || !Load(frame.line_table + layout_.bytes_data + position, byte)) return -1;
      ++position;
      return byte;
    };
    return FindLine(layout_.minor_version, frame.first_line, frame.instruction, next_byte);
  }

  // Returns the object in the frame's first variable, which is its first argument, or 0 if there is none.
  uint64_t FirstVariable(const PythonFrame& frame) {
    uint64_t object = 0;
    return Load(frame.address + layout_.frame_locals, object) ? object & ~kReferenceTags : 0;
  }

  template <typename T>
  bool Load(uint64_t address, T& out) {
    return memory_.Read(address, &out, sizeof(out));
  }

 private:
  // These offsets are the same in every supported version.
  static constexpr uint64_t kObjectType = 8;
  static constexpr uint64_t kObjectSize = 16;
  static constexpr int64_t kLongestCode = 1 << 24;
  static constexpr int32_t kGeneratorFlag = 0x20;
  static constexpr int32_t kCoroutineFlag = 0x80;
  static constexpr int32_t kAsyncGeneratorFlag = 0x200;

  // Returns 0 if they cannot be read.
  int32_t CodeFlags(const PythonFrame& frame) {
    uint64_t code = 0;
    int32_t flags = 0;
    const bool is_read = Load(frame.address + layout_.frame_code, code) &&
                         Load((code & ~kReferenceTags) + layout_.code_flags, flags);
    return is_read ? flags : 0;
  }

  bool ReadFrame(uint64_t address, PythonFrame& frame) {
    uint64_t code = 0;
    uint64_t type = 0;
    if (!Load(address + layout_.frame_code, code)) return false;
    code &= ~kReferenceTags;
    if (!Load(code + kObjectType, type) || type != code_type_) return false;
    frame.address = address;
    return Load(code + layout_.code_file, frame.file) && Load(code + layout_.code_name, frame.name) &&
           Load(code + layout_.code_line_table, frame.line_table) &&
           Load(code + layout_.code_first_line, frame.first_line) && ReadInstruction(code, frame);
  }

  bool ReadInstruction(uint64_t code, PythonFrame& frame) {
    const uint64_t field = frame.address + layout_.frame_instruction;
    int64_t offset = 0;
    if (layout_.code_instructions == kNoField) {
      int32_t index = 0;
      if (!Load(field, index)) return false;
      offset = layout_.minor_version >= 10 ? int64_t{index} * 2 : index;
    } else {
      uint64_t pointer = 0;
      if (!Load(field, pointer)) return false;
      offset = static_cast<int64_t>(pointer - code - layout_.code_instructions);
    }
    frame.instruction = static_cast<int32_t>(offset);
    return offset >= -2 && offset < kLongestCode;
  }

  static size_t EncodeUtf8(uint32_t code_point, char* out) {
    // Python holds the undecodable bytes of a file name as these surrogates.
    if (code_point < 0x80 || (code_point >= 0xDC80 && code_point <= 0xDCFF)) {
      out[0] = static_cast<char>(code_point);
      return 1;
    }
    size_t size = 2;
    if (code_point >= 0x800) size = 3;
    if (code_point >= 0x10000) size = 4;
    for (size_t i = size - 1; i > 0; --i, code_point >>= 6)
      out[i] = static_cast<char>(0x80 | (code_point & 0x3F));
    out[0] = static_cast<char>((0xF00 >> size) | code_point);
    return size;
  }

  const PythonLayout& layout_;
  uint64_t code_type_;
  Memory& memory_;
};

}  // namespace stallwatch
