#include "collector/ingest/stack_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "collector/common/code_places.h"
#include "collector/common/file.h"

namespace stallwatch {
namespace {

constexpr size_t kLargestSourceFile = 2 << 20;
constexpr size_t kMostCachedSourceBytes = 4 << 20;
constexpr size_t kLongestSourceLine = 200;

bool Calls(const std::string& source, std::string_view call) {
  const size_t start = source.find(call);
  return start == 0 ||
         (start != std::string::npos && !absl::ascii_isalnum(source[start - 1]) && source[start - 1] != '_');
}

}  // namespace

void StackTable::AddSource(pb::Frame& frame, int pid) {
  if (frame.file().empty() || frame.file().starts_with('<')) return;
  if (source_bytes_ > kMostCachedSourceBytes) {
    sources_.clear();
    source_bytes_ = 0;
  }
  const auto [source, is_new] = sources_.try_emplace(frame.file());
  if (is_new) {
    const std::string folder = frame.file().starts_with('/') ? "" : absl::StrCat("/proc/", pid, "/cwd/");
    source->second = ReadRegularFile(folder + frame.file(), kLargestSourceFile).value_or("");
    source_bytes_ += source->second.size();
  }
  uint32_t number = 0;
  for (const absl::string_view line : absl::StrSplit(source->second, '\n')) {
    if (++number != frame.line()) continue;
    frame.set_source(std::string(absl::StripAsciiWhitespace(line).substr(0, kLongestSourceLine)));
    return;
  }
}

uint64_t StackTable::Intern(const pb::Stack& stack, int pid) {
  if (stack.frames().empty()) return 0;
  std::vector<uint32_t> indexes;
  uint32_t activities = 0;
  for (const pb::Frame& frame : stack.frames()) {
    const auto [index, definition] = numbering_.AddFrame(frame);
    if (definition != nullptr) {
      AddSource(*definition, pid);
      if (Calls(definition->source(), "input(") || Calls(definition->source(), "getpass("))
        prompting_frames_.insert(index);
      frame_activities_.push_back(FrameActivities(frame.file(), frame.function()));
    }
    indexes.push_back(index);
    activities = AddOuterFrame(activities, frame_activities_[index]);
  }
  pb::Record record;
  const auto [id, is_new] = numbering_.AddStack(indexes, *record.mutable_stack());
  if (is_new) {
    activities_.push_back(activities);
    if (prompting_frames_.contains(indexes.front())) prompts_.insert(id);
    sink_(record);
  }
  return id;
}

}  // namespace stallwatch
