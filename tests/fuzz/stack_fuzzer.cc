// Fuzzes the reader of CPython's stacks, which meets torn and freed memory in a running job. The input is a
// byte that picks a version of Python, and then the job's memory from address 0, where a thread state lies.
// With such small addresses, a changed byte makes a pointer that still leads somewhere.
#include <cstring>
#include <vector>

#include "proto/cpython/layouts.h"
#include "proto/cpython/reader.h"
#include "tests/fuzz/fuzzer.h"

namespace stallwatch {
namespace {

constexpr uint64_t kCodeType = 0xC0;
constexpr size_t kMaxFrames = 16;

struct Memory {
  bool Read(uint64_t address, void* out, size_t size) const {
    if (address > bytes.size() || size > bytes.size() - address) return false;
    std::memcpy(out, bytes.data() + address, size);
    return true;
  }

  std::string_view bytes;
};

// Returns whether the memory held a stack.
bool ReadStack(const PythonLayout& layout, Memory memory) {
  const PythonRuntime runtime{layout, kCodeType};
  PythonReader reader(runtime, memory);
  std::vector<PythonFrame> frames(kMaxFrames);
  const int depth = reader.Walk(0, frames);
  if (depth == reader.kTorn) return false;
  Require(depth >= 0 && static_cast<size_t>(depth) <= kMaxFrames, "the stack fits its room");
  frames.resize(depth);
  Require(HashFrames(frames) != 0, "no stack has the hash that means none");
  std::vector<char> text(37);  // no multiple of a character's width
  for (const PythonFrame& frame : frames) {
    Require(reader.Text(frame.file, text).size() <= text.size(), "a file's name is cut to fit");
    Require(reader.Text(frame.name, text).size() <= text.size(), "a function's name is cut to fit");
    // Without `volatile`, both calls would be optimised away.
    const volatile uint64_t kept = reader.Line(frame) + reader.FirstVariable(frame);
    static_cast<void>(kept);
  }
  return depth > 0;
}

// Returns memory with one frame that calls itself, whose file has an ASCII name and whose function has a wide
// one.
std::string ValidMemory(const PythonLayout& layout) {
  enum Address : uint64_t {
    kCFrame = 96,
    kFrame = 256,
    kCode = 640,
    kFile = 896,
    kName = 1024,
    kLines = 1152
  };
  std::string memory(1280, '\0');
  const auto put = [&](uint64_t address, uint64_t value) { std::memcpy(&memory.at(address), &value, 8); };
  if (layout.thread_cframe != kNoField) put(layout.thread_cframe, kCFrame);
  put((layout.thread_cframe != kNoField ? kCFrame : 0UL) + layout.thread_frame, kFrame);
  put(kFrame + layout.frame_previous, kFrame);
  put(kFrame + layout.frame_code, kCode);
  put(kFrame + layout.frame_instruction,
      layout.code_instructions != kNoField ? kCode + layout.code_instructions + 20 : 20);
  put(kCode + 8, kCodeType);
  put(kCode + layout.code_file, kFile);
  put(kCode + layout.code_name, kName);
  put(kCode + layout.code_line_table, kLines);
  for (const uint64_t object : {kFile, kName, kLines}) put(object + 16, 8);
  put(kFile + 32, 0x64);
  put(kName + 32, 0x28);
  put(kLines + layout.bytes_data, 0x02E9'05D8'02E9'05D8);
  return memory;
}

}  // namespace

void Fuzz(std::string_view input) {
  if (input.empty()) return;
  ReadStack(kPythonLayouts[static_cast<uint8_t>(input[0]) % std::size(kPythonLayouts)], {input.substr(1)});
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const PythonLayout& layout : kPythonLayouts) {
    const std::string memory = ValidMemory(layout);
    Require(ReadStack(layout, {memory}), "a seed is a sound stack");
    seeds.push_back(static_cast<char>(seeds.size()) + memory);
  }
  return seeds;
}

}  // namespace stallwatch
