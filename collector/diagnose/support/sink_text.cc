#include "collector/diagnose/support/sink_text.h"

#include <absl/container/btree_map.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/support/missing_kernel.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxLinesOfSink = 3;
constexpr double kMinShareOfListedLine = 0.1;
// There are eight phases, so at least one has this share.
constexpr double kMinShareOfNamedPhase = 0.12;
// A line with this share is the whole story, and no list is needed.
constexpr double kShareOfOnlyLine = 0.85;

std::string_view FixOfAccount(Account account) {
  switch (account) {
    case Account::kSleep:
      return "remove that wait, or move it to a background thread";
    case Account::kIo:
      return "do that once beforehand or less often, or move it to a background thread or a DataLoader's "
             "workers";
    case Account::kLock:
      return "do not wait there in every step: make the other thread's work shorter, or let it run ahead";
    case Account::kGil:
      return "move that thread's work into another process, or make it rarer";
    case Account::kData:
      return "give the DataLoader more workers (`num_workers`), or make each sample cheaper";
    case Account::kCopy:
      return "copy fewer bytes, such as uint8 in place of float32, or pin the memory (`pin_memory=True`) and "
             "copy with `non_blocking=True` on a side stream";
    case Account::kGc:
      return "call `gc.freeze()` after set-up, and do not call `gc.collect()` in the loop";
    default:
      return "use tensor operations on the whole batch, compute it once beforehand, or do it less often";
  }
}

std::string DescribeUsersLines(const RankView& view, const Sink& sink) {
  const std::vector<SinkLine> lines = UsersLines(view.stacks(), sink.entries);
  if (lines.empty() || Share(lines.front().ns, sink.ns) >= kShareOfOnlyLine) return "";
  std::vector<std::string> parts;
  for (const SinkLine& line : std::span(lines).first(std::min(lines.size(), kMaxLinesOfSink))) {
    const double share = Share(line.ns, sink.ns);
    if (share >= kMinShareOfListedLine)
      parts.push_back(FormatPercent(share) + " " + DescribeLine(view.timeline, *line.frame));
  }
  return absl::StrJoin(parts, ", ");
}

}  // namespace

std::string NameSink(const RankView& view, const Sink& sink) {
  if (sink.account == Account::kData || sink.account == Account::kGc || sink.account == Account::kGil)
    return std::string(DescribeAccount(sink.account));
  if (IsLoopOfOperators(sink)) return "a loop of tiny operators";
  if (const LibraryWork* work = MainLibraryWork(view.stacks(), sink.entries).work)
    return std::string(work->doing);
  return sink.account == Account::kPython ? "non-tensor code" : std::string(DescribeAccount(sink.account));
}

std::string WhereInStep(const Sink& sink) {
  const PhaseTimes times = Ledger{sink.entries}.ByPhase();
  std::vector<std::string> places;
  for (const pb::Phase phase : kPhases) {
    if (Share(times[phase], sink.ns) < kMinShareOfNamedPhase) continue;
    if (phase == pb::PHASE_DATA) {
      places.emplace_back("the loader");
    } else if (phase == pb::PHASE_OPTIMIZER) {
      places.emplace_back("the optimizer");
    } else {
      places.emplace_back(phase == pb::PHASE_OTHER ? "the loop's own code" : PhaseName(phase));
    }
  }
  return "in " + absl::StrJoin(places, " and ");
}

std::optional<pb::Frame> PlaceOfSink(const RankView& view, const Sink& sink) {
  const std::vector<SinkLine> lines = UsersLines(view.stacks(), sink.entries);
  return lines.empty() ? std::nullopt : std::optional(*lines.front().frame);
}

std::string DescribeSink(Finding& finding, const RankView& view, const Sink& sink) {
  finding.location = PlaceOfSink(view, sink);
  if (sink.account == Account::kGil && finding.location)
    finding.notes.emplace_back("the line is that of the thread that ran meanwhile, where one could be seen");
  if (const std::string lines = DescribeUsersLines(view, sink); !lines.empty())
    finding.notes.push_back("by line: " + lines);
  const pb::Frame* const innermost = view.stacks().LineToBlame(sink.stack, Blame::kInnermost);
  const LibraryWork* const work = MainLibraryWork(view.stacks(), sink.entries).work;
  if (innermost != nullptr && view.stacks().OwnerOf(*innermost) == Owner::kLibrary && work == nullptr)
    finding.notes.push_back("most of it is in a library, at " + DescribeLine(view.timeline, *innermost));
  if (IsLoopOfOperators(sink)) {
    finding.notes.push_back(absl::StrFormat("one line calls the same operator %s in a pass",
                                            FormatCount(sink.loop_count, "time")));
    return WithMissingKernel(finding, view,
                             "replace the loop with operations on whole tensors, or with a fused kernel if "
                             "each turn needs the one before");
  }
  const bool has_own_fix = sink.account == Account::kGil || sink.account == Account::kGc;
  return std::string(work != nullptr && !has_own_fix ? work->advice : FixOfAccount(sink.account));
}

std::optional<pb::Frame> PlaceThatCallsModel(const Stacks& stacks, const Ledger& ledger, pb::Phase phase) {
  absl::btree_map<uint32_t, uint64_t> by_frame;
  for (const LedgerEntry& entry : ledger.entries) {
    if (entry.phase != phase) continue;
    std::optional<uint32_t> caller;
    for (const uint32_t index : stacks.FrameIndexes(entry.stack)) {
      if ((stacks.ActivitiesAt(index) & kInModule) != 0) caller.reset();
      if (!caller && stacks.OwnerAt(index) == Owner::kUser) caller = index;
    }
    if (caller) by_frame[*caller] += entry.ns;
  }
  if (by_frame.empty()) return std::nullopt;
  return stacks.FrameAt(
      std::ranges::max_element(by_frame, {}, [](const auto& each) { return each.second; })->first);
}

}  // namespace stallwatch
