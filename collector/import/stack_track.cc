#include "collector/import/stack_track.h"

#include <absl/container/flat_hash_map.h>

#include <ranges>

namespace stallwatch {
namespace {

// A deeper stack keeps its innermost frames.
constexpr size_t kMaxFrames = 128;

Track<uint32_t> FromPythonCalls(const ProfilerEvents& events, TextId thread, Definitions& definitions) {
  struct OpenCall {
    uint64_t end_ns;
    TextId name;
    uint32_t stack;
  };
  Track<uint32_t> track;
  std::vector<OpenCall> open = {{UINT64_MAX, 0, 0}};
  const auto close_until = [&](uint64_t time_ns) {
    for (; open.back().end_ns <= time_ns; open.pop_back())
      track.Set(open.back().end_ns, open.end()[-2].stack);
  };
  // This maps a caller's stack and a function to the stack of that call, so that each is built once.
  absl::flat_hash_map<std::pair<uint32_t, TextId>, uint32_t> callees;
  std::vector<std::string_view> frames;
  for (const HostEvent& call : events.python_calls) {
    if (call.thread != thread) continue;
    close_until(call.start_ns);
    const auto [known, is_new] = callees.try_emplace({open.back().stack, call.name});
    open.push_back({std::min(call.end_ns, open.back().end_ns), call.name, 0});
    if (is_new) {
      frames.clear();
      for (const OpenCall& each : open | std::views::reverse | std::views::take(kMaxFrames)) {
        frames.push_back(events.texts[each.name]);
      }
      known->second = definitions.Stack(frames);
    }
    open.back().stack = known->second;
    track.Set(call.start_ns, known->second);
  }
  close_until(events.end_ns);
  return track;
}

// Older traces give each operator its stack, with semicolons between the frames.
Track<uint32_t> FromOperators(const ProfilerEvents& events, TextId thread, Definitions& definitions) {
  Track<uint32_t> track;
  absl::flat_hash_map<TextId, uint32_t> stacks;
  for (const HostEvent& event : events.operators) {
    if (event.thread != thread || event.call_stack == 0) continue;
    const auto [known, is_new] = stacks.try_emplace(event.call_stack);
    if (is_new) {
      std::vector<std::string_view> frames;
      for (const auto part : std::views::split(std::string_view(events.texts[event.call_stack]), ';')) {
        frames.emplace_back(part.begin(), part.end());
      }
      known->second = definitions.Stack(frames);
    }
    track.Set(event.start_ns, known->second);
  }
  return track;
}

}  // namespace

Track<uint32_t> FindStacks(const ProfilerEvents& events, TextId thread, Definitions& definitions) {
  if (events.python_calls.empty()) return FromOperators(events, thread, definitions);
  return FromPythonCalls(events, thread, definitions);
}

}  // namespace stallwatch
