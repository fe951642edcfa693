#include "collector/render/stacks_text.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

using Thread = pb::Snapshot::Thread;

std::string Name(const Rank& rank, const Thread& thread) {
  std::string name = absl::StrFormat("rank %d", rank.number());
  if (thread.pid() != rank.info.pid()) absl::StrAppendFormat(&name, " worker %d", thread.pid());
  if (!thread.is_main()) absl::StrAppendFormat(&name, " thread %d", thread.tid());
  return name;
}

std::string Body(const Timeline& timeline, const Thread& thread) {
  std::string text = absl::StrFormat("  %s\n", DescribeWait(thread.wait(), thread.state()));
  for (const std::string& frame : thread.native_frames()) text += "    [native] " + Printable(frame) + "\n";
  for (const uint32_t index : timeline.stacks().FrameIndexes(thread.stack())) {
    const pb::Frame& frame = timeline.stacks().FrameAt(index);
    text +=
        "    " +
        Printable(absl::StrFormat("%s (%s)  %s", frame.function(), timeline.Place(frame), frame.source())) +
        "\n";
  }
  return text;
}

}  // namespace

std::string StacksText(const Timeline& timeline) {
  struct Group {
    std::string body;
    std::vector<std::string> names;
  };
  std::vector<Group> groups;
  std::string text;
  for (const Rank* rank : timeline.CurrentRanks()) {
    if (rank->exit || !rank->snapshot) continue;
    absl::StrAppendFormat(&text, "rank %d (process %d): step %s, in %s\n", rank->number(), rank->info.pid(),
                          FormatCount(rank->current_step()), PhaseName(rank->pulse.phase()));
    for (const Thread& thread : rank->snapshot->threads()) {
      std::string body = Body(timeline, thread);
      auto group = std::ranges::find(groups, body, &Group::body);
      if (group == groups.end()) group = groups.insert(group, {std::move(body)});
      group->names.push_back(Name(*rank, thread));
    }
  }
  for (const Group& group : groups)
    absl::StrAppendFormat(&text, "\n%s:\n%s", absl::StrJoin(group.names, ", "), group.body);
  return text;
}

}  // namespace stallwatch
