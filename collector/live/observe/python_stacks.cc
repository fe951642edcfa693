#include "collector/live/observe/python_stacks.h"

namespace stallwatch {
namespace {

constexpr int kAttempts = 8;
constexpr size_t kMaxFrames = 128;
constexpr size_t kMaxThreads = 256;
constexpr size_t kMaxKnownHashes = 1 << 13;

}  // namespace

std::optional<uint64_t> PythonStacks::ReadOnce(uint64_t thread_state, StackTable::Need need,
                                               uint64_t inner_state) {
  memory_.Forget();
  PythonReader reader(runtime_, memory_);
  PythonFrame storage[kMaxFrames];
  const int inner = inner_state != 0 ? reader.Walk(inner_state, std::span(storage).first(kMaxFrames / 2)) : 0;
  if (inner == reader.kTorn) return std::nullopt;
  const int outer = reader.Walk(thread_state, std::span(storage).subspan(inner));
  if (outer == reader.kTorn) return std::nullopt;
  // A generator that has yielded since the thread's top frame was read seems to have no caller.
  const std::span frames(storage, inner + outer);
  if (inner > 0 && inner < kMaxFrames / 2.0 && reader.CanYield(frames[inner - 1])) return std::nullopt;
  if (!frames.empty() && frames.size() < kMaxFrames && reader.CanYield(frames.back())) return std::nullopt;
  return Intern(frames, need);
}

uint64_t PythonStacks::ReadSuspended(std::span<const uint64_t> frame_addresses) {
  memory_.Forget();
  PythonReader reader(runtime_, memory_);
  std::vector<PythonFrame> frames;
  for (const uint64_t address : frame_addresses) {
    if (PythonFrame frame; reader.ReadSuspendedCoroutine(address, frame)) frames.push_back(frame);
  }
  return Intern(frames, StackTable::Need::kWhole).value_or(0);
}

std::optional<uint64_t> PythonStacks::Intern(std::span<const PythonFrame> frames, StackTable::Need need) {
  const uint64_t hash = HashFrames(frames);
  if (const auto known = ids_by_hash_.find(hash); known != ids_by_hash_.end()) return known->second;

  PythonReader reader(runtime_, memory_);
  pb::Stack stack;
  char text[1024];
  for (const PythonFrame& frame : frames) {
    pb::Frame& described = *stack.add_frames();
    described.set_file(std::string(reader.Text(frame.file, text)));
    described.set_function(std::string(reader.Text(frame.name, text)));
    described.set_line(reader.Line(frame));
    if (described.function().empty()) return std::nullopt;  // its code was freed meanwhile
  }
  if (ids_by_hash_.size() >= kMaxKnownHashes) ids_by_hash_.clear();
  const StackTable::Entry entry = table_.Intern(stack, pid_, need);
  // The table must see a shortened stack again, to learn that it recurs.
  if (entry.is_whole) ids_by_hash_[hash] = entry.id;
  return entry.id;
}

std::optional<uint64_t> PythonStacks::Read(uint64_t thread_state, StackTable::Need need,
                                           uint64_t inner_state) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (const std::optional<uint64_t> id = ReadOnce(thread_state, need, inner_state)) return id;
  }
  return std::nullopt;
}

bool PythonStacks::HasFrames(uint64_t thread_state) {
  memory_.Forget();
  PythonFrame frame[1];
  return PythonReader(runtime_, memory_).Walk(thread_state, frame) != 0;
}

std::vector<PythonStacks::Thread> PythonStacks::Siblings(uint64_t thread_state) {
  memory_.Forget();
  PythonReader reader(runtime_, memory_);
  const PythonLayout& layout = runtime_.layout;
  std::vector<Thread> threads;
  for (const int16_t link : {layout.thread_previous, layout.thread_next}) {
    uint64_t state = thread_state;
    while (threads.size() < kMaxThreads && reader.Load(state + link, state) && state != 0) {
      uint64_t tid = 0;
      if (layout.thread_native_id != kNoField) reader.Load(state + layout.thread_native_id, tid);
      threads.push_back({state, static_cast<int>(tid)});
    }
  }
  return threads;
}

}  // namespace stallwatch
