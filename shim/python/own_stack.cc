#include "shim/python/own_stack.h"

#include <bit>
#include <cstdlib>
#include <cstring>

#include "proto/cpython/layouts.h"
#include "shim/python/api.h"
#include "shim/python/in_place.h"

namespace stallwatch::shim {

constinit PythonRuntime python_runtime;

namespace {

struct OwnMemory {
  static bool Read(uint64_t address, void* out, size_t size) {
    if (address < 4096) return false;  // This is a null pointer plus a field's offset.
    std::memcpy(out, reinterpret_cast<const void*>(address), size);
    return true;
  }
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
  const Object code = frame.Code();
  return code && reader.Line(frames[0]) == py.PyFrame_GetLineNumber(frame.get()) &&
         reader.Text(frames[0].name, text) == code.Attribute("co_name").Text() &&
         frames[0].file == reinterpret_cast<uint64_t>(code.Attribute("co_filename").get());
}

OwnMemory& TrustedMemory() { return own_memory; }
CheckedMemory& ScratchMemory() { return this_thread.scratch->checked_memory; }

template <auto memory>
std::span<PythonFrame> Walk(std::span<PythonFrame> frames, uint64_t other_thread = 0) {
  // Finalisation frees the frames of daemon threads, but clears this flag first.
  if (python_runtime.layout.minor_version == 0 || py.Py_IsInitialized() == 0) return {};
  const uint64_t thread_state = other_thread != 0 ? other_thread : OwnThreadState();
  const int depth = thread_state != 0 ? PythonReader(python_runtime, memory()).Walk(thread_state, frames) : 0;
  return frames.first(depth > 0 ? depth : 0);
}

template <auto memory>
FrameText DescribeScratchFrame(int index) {
  Scratch& scratch = *this_thread.scratch;
  const PythonFrame& frame = scratch.frames[index];
  const std::span<char> text(scratch.text);
  constexpr size_t kLongestName = 128;
  PythonReader reader(python_runtime, memory());
  return {.file = reader.Text(frame.file, text.subspan(kLongestName)),
          .function = reader.Text(frame.name, text.first(kLongestName)),
          .line = static_cast<uint32_t>(reader.Line(frame))};
}

// The stack is the first `depth` of the scratch's frames.
template <auto memory>
uint64_t DefineStack(const Recording& recording, size_t depth) {
  if (depth == 0) return 0;
  Scratch& scratch = recording.scratch();
  const uint64_t id = HashFrames({scratch.frames, depth});
  uint64_t& known = scratch.known_stacks[Ring::PlaceOfStack(id)];
  if (known == id) return id;
  if (!recording.Write().Stack(id, static_cast<int>(depth), DescribeScratchFrame<memory>)) return 0;
  known = id;
  return id;
}

// Before Python 3.11, an argument that a comprehension or an inner function captures moves into a cell, and
// the cells follow all of the frame's other variables.
size_t PlaceOfFirstArgument(const Object& code) {
  constexpr int16_t kFirstVersionWithCellsInPlace = 11;
  if (python_runtime.layout.minor_version >= kFirstVersionWithCellsInPlace) return 0;
  const Object name = code.Attribute("co_varnames").Item(int64_t{0});
  const Object cells = code.Attribute("co_cellvars");
  for (int64_t index = 0; index < cells.Size(); ++index) {
    if (cells.Item(index).Text() == name.Text()) return code.Attribute("co_nlocals").Integer() + index;
  }
  return 0;
}

}  // namespace

bool EnableStacks() {
  const char* version = py.Py_GetVersion();
  PythonRuntime candidate{.layout = {}, .code_type = reinterpret_cast<uint64_t>(py.PyCode_Type)};
  for (const PythonLayout& layout : kPythonLayouts) {
    if (version[0] == '3' && std::strtol(version + 2, nullptr, 10) == layout.minor_version)
      candidate.layout = layout;
  }
  const KeptErrno kept;
  CheckedMemory memory;
  if (candidate.layout.minor_version == 0 || !AgreesWithPublicApi(candidate, memory)) return false;
  python_runtime = candidate;
  shared_process->python = candidate;
  shared_process->python_known.store(1, std::memory_order_release);  // Pairs with the collector's acquire.
  return true;
}

std::span<PythonFrame> WalkOwnStack(std::span<PythonFrame> frames) { return Walk<TrustedMemory>(frames); }

uint64_t CaptureStack(const Recording& recording) {
  return DefineStack<TrustedMemory>(recording, WalkOwnStack(recording.scratch().frames).size());
}

uint64_t CaptureOuterStack(const Recording& recording, std::span<const PythonFrame> frames) {
  std::memmove(recording.scratch().frames, frames.data(), frames.size_bytes());
  return DefineStack<TrustedMemory>(recording, frames.size());
}

uint64_t CaptureStackFromAnywhere(const Recording& recording) {
  if (python_runtime.layout.minor_version == 0 || py.Py_IsInitialized() == 0) return 0;
  // Frames change only under the GIL, so a thread without it cannot have been interrupted in a change.
  if (!HasGil()) return CaptureStack(recording);
  ScratchMemory() = {};
  return DefineStack<ScratchMemory>(recording, Walk<ScratchMemory>(recording.scratch().frames).size());
}

uint64_t CaptureSteppingStack(const Recording& recording) {
  const KeptErrno kept;
  const uint64_t thread_state = shared_process->threads[shared_process->stepping_thread].python_thread.load();
  ScratchMemory() = {};
  return DefineStack<ScratchMemory>(recording,
                                    Walk<ScratchMemory>(recording.scratch().frames, thread_state).size());
}

StackGlance GlanceAtOwnStack(uint64_t wanted_name) {
  const PythonLayout& layout = python_runtime.layout;
  // Finalisation frees the frames of daemon threads, but clears this flag first.
  uint64_t holder = layout.minor_version != 0 && py.Py_IsInitialized() != 0 ? OwnThreadState() : 0;
  if (holder == 0) return {};
  if (layout.thread_cframe != kNoField) holder = Word(holder + layout.thread_cframe);
  StackGlance glance;
  uint64_t frame = Word(holder + layout.thread_frame);
  for (size_t left = std::extent_v<decltype(Scratch::frames)>; left > 0 && frame != 0;
       frame = Word(frame + layout.frame_previous)) {
    if (layout.frame_owner != kNoField &&
        *reinterpret_cast<const int8_t*>(frame + layout.frame_owner) > layout.last_python_owner)
      continue;
    --left;
    const uint64_t code = Word(frame + layout.frame_code) & ~kReferenceTags;
    if (glance.wanted_frame == 0 && Word(code + layout.code_name) == wanted_name) glance.wanted_frame = frame;
    // A freed code object's address is used again, as by a notebook's next cell, so its parts count too.
    const uint64_t place = code ^ PositionOf(frame) << 32 ^ std::rotl(Word(code + layout.code_file), 11) ^
                           std::rotl(Word(code + layout.code_line_table), 22);
    glance.hash = (std::rotl(glance.hash, 29) ^ place) * 0x9E3779B97F4A7C15;
  }
  return glance;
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

STALLWATCH_HOT uint64_t PositionOf(uint64_t frame) {
  // The field is an index of four bytes or a pointer, whose low half is enough to tell instructions apart.
  return *reinterpret_cast<const uint32_t*>(frame + python_runtime.layout.frame_instruction);
}

uint64_t FirstArgument(const PythonFrame& frame) { return Reader().FirstVariable(frame); }

PyObject* FirstArgumentIfAny(const PythonFrame& frame) {
  const Object code = Object::Borrow(
      reinterpret_cast<PyObject*>(Word(frame.address + python_runtime.layout.frame_code) & ~kReferenceTags));
  // Without an argument, the first variable's place may hold a leftover.
  if (code.Attribute("co_argcount").Integer() < 1) return nullptr;
  const size_t place = PlaceOfFirstArgument(code);
  const bool is_set =
      Word(frame.address + python_runtime.layout.frame_locals + place * sizeof(uint64_t)) > kReferenceTags;
  return is_set ? reinterpret_cast<PyObject*>(ArgumentOf(frame.address, place)) : nullptr;
}

STALLWATCH_HOT uint64_t ArgumentOf(uint64_t frame, size_t index) {
  constexpr uint64_t kObjectType = 8;
  constexpr uint64_t kCellContent = 16;
  const uint64_t offset = python_runtime.layout.frame_locals + index * sizeof(uint64_t);
  const uint64_t value = Word(frame + offset) & ~kReferenceTags;
  // Before 3.11, a captured argument moves to a later place, and leaves its own empty. The frame before this
  // one is then the wrapper that PyTorch has had since the same release as that capture.
  if (value == 0) [[unlikely]] {
    const uint64_t caller = Word(frame + python_runtime.layout.frame_previous);
    return caller != 0 ? Word(caller + offset) : 0;
  }
  const bool is_cell = Word(value + kObjectType) == reinterpret_cast<uint64_t>(py.PyCell_Type);
  return is_cell ? Word(value + kCellContent) : value;
}

uint64_t FirstStarArgument(uint64_t frame) {
  const uint64_t tuple = Word(frame + python_runtime.layout.frame_locals) & ~kReferenceTags;
  return reinterpret_cast<uint64_t>(TupleItem(reinterpret_cast<PyObject*>(tuple), 0));
}

}  // namespace stallwatch::shim
