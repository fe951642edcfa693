#include "shim/python/own_stack.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "proto/python_layouts.h"
#include "shim/python/api.h"
#include "shim/python/in_place.h"

namespace stallwatch::shim {

constinit PythonRuntime python_runtime;

namespace {

struct OwnMemory {
  static bool Read(uint64_t address, void* out, size_t size) {
    if (address < 4096) return false;  // a null pointer, plus a field's offset
    std::memcpy(out, reinterpret_cast<const void*>(address), size);
    return true;
  }
};

// Through a pipe, a bad address is an error instead of a fault.
struct CheckedMemory {
  bool Read(uint64_t address, void* out, size_t size) const {
    const ssize_t written = write(pipe[1], reinterpret_cast<const void*>(address), size);
    return written >= 0 && read(pipe[0], out, written) == static_cast<ssize_t>(size);
  }

  int pipe[2];
};

constinit OwnMemory own_memory;

PythonReader<OwnMemory> Reader() { return {python_runtime, own_memory}; }

uint64_t Word(uint64_t address) { return *reinterpret_cast<const uint64_t*>(address); }

uint64_t OwnThreadState() { return reinterpret_cast<uint64_t>(py.PyGILState_GetThisThreadState()); }

bool AgreesWithPublicApi(const PythonRuntime& candidate, CheckedMemory& memory) {
  PythonReader reader(candidate, memory);
  PythonFrame frames[8];
  char text[1024];
  if (reader.Walk(OwnThreadState(), frames) <= 0) return false;
  const Object frame = Object::CurrentFrame();
  const Object code = frame.Attribute("f_code");
  return code && reader.Line(frames[0]) == py.PyFrame_GetLineNumber(frame.get()) &&
         reader.Text(frames[0].name, text) == code.Attribute("co_name").Text() &&
         frames[0].file == reinterpret_cast<uint64_t>(code.Attribute("co_filename").get());
}

FrameText DescribeScratchFrame(int index) {
  Scratch& scratch = *this_thread.scratch;
  const PythonFrame& frame = scratch.frames[index];
  const std::span<char> text(scratch.text);
  constexpr size_t kLongestName = 128;
  return {.file = Reader().Text(frame.file, text.subspan(kLongestName)),
          .function = Reader().Text(frame.name, text.first(kLongestName)),
          .line = static_cast<uint32_t>(Reader().Line(frame))};
}

}  // namespace

bool EnableStacks() {
  const char* version = py.Py_GetVersion();
  PythonRuntime candidate{.layout = {}, .code_type = reinterpret_cast<uint64_t>(py.PyCode_Type)};
  for (const PythonLayout& layout : kPythonLayouts) {
    if (version[0] == '3' && std::strtol(version + 2, nullptr, 10) == layout.minor_version)
      candidate.layout = layout;
  }
  CheckedMemory memory{};
  if (candidate.layout.minor_version == 0 || pipe2(memory.pipe, O_CLOEXEC | O_NONBLOCK) != 0) return false;
  const bool agrees = AgreesWithPublicApi(candidate, memory);
  close(memory.pipe[0]);
  close(memory.pipe[1]);
  if (!agrees) return false;
  python_runtime = candidate;
  shared_process->python = candidate;
  shared_process->python_known.store(1, std::memory_order_release);  // pairs with the collector's acquire
  return true;
}

std::span<PythonFrame> WalkOwnStack(std::span<PythonFrame> frames) {
  // Finalisation frees the frames of daemon threads, but clears this flag first.
  if (python_runtime.layout.minor_version == 0 || py.Py_IsInitialized() == 0) return {};
  const uint64_t thread_state = OwnThreadState();
  const int depth = thread_state != 0 ? Reader().Walk(thread_state, frames) : 0;
  return frames.first(depth > 0 ? depth : 0);
}

uint64_t CaptureStack(const Recording& recording) {
  Scratch& scratch = recording.scratch();
  const std::span<PythonFrame> frames = WalkOwnStack(scratch.frames);
  if (frames.empty()) return 0;
  const uint64_t id = HashFrames(frames);
  uint64_t& known = scratch.known_stacks[(id >> 32) % std::size(scratch.known_stacks)];
  if (known == id) return id;
  if (!recording.Write().Stack(id, static_cast<int>(frames.size()), DescribeScratchFrame)) return 0;
  return known = id;
}

bool FunctionIs(const PythonFrame& frame, std::string_view name) {
  char text[64];
  return Reader().Text(frame.name, text) == name;
}

bool FileContains(const PythonFrame& frame, std::string_view part) {
  char text[1024];
  return Reader().Text(frame.file, text).find(part) != std::string_view::npos;
}

STALLWATCH_HOT [[gnu::noinline]] uint64_t LastingFunction::FindFrame(size_t depth) {
  const PythonLayout& layout = python_runtime.layout;
  if (layout.minor_version == 0) [[unlikely]] {
    return 0;
  }
  uint64_t holder = OwnThreadState();
  if (holder == 0) [[unlikely]] {
    return 0;
  }
  if (layout.thread_cframe != kNoField) holder = Word(holder + layout.thread_cframe);
  const uint64_t code = code_.load(std::memory_order_relaxed);
  uint64_t frame = Word(holder + layout.thread_frame);
  // From 3.12, a call from C puts a frame of its own between two of Python's.
  for (size_t left = 2 * depth - 1; left > 0 && frame != 0;
       --left, frame = Word(frame + layout.frame_previous)) {
    if ((Word(frame + layout.frame_code) & ~kReferenceTags) == code &&
        Word(code + layout.code_name) == name_address_.load(std::memory_order_relaxed)) [[likely]] {
      return frame;
    }
  }
  return FindFrameByName(depth);
}

STALLWATCH_COLD uint64_t LastingFunction::FindFrameByName(size_t depth) {
  PythonFrame frames[kDeepest];
  for (const PythonFrame& frame : WalkOwnStack(std::span(frames).first(depth))) {
    if (!FunctionIs(frame, name_) || !FileContains(frame, file_part_)) continue;
    name_address_.store(frame.name, std::memory_order_relaxed);
    code_.store(Word(frame.address + python_runtime.layout.frame_code) & ~kReferenceTags,
                std::memory_order_relaxed);
    return frame.address;
  }
  return 0;
}

uint64_t FirstArgument(const PythonFrame& frame) { return Reader().FirstVariable(frame); }

uint64_t FirstStarArgument(uint64_t frame) {
  const uint64_t tuple = Word(frame + python_runtime.layout.frame_locals) & ~kReferenceTags;
  return reinterpret_cast<uint64_t>(TupleItem(reinterpret_cast<PyObject*>(tuple), 0));
}

}  // namespace stallwatch::shim
