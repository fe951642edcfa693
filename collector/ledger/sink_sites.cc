#include "collector/ledger/sink_sites.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "collector/ledger/operator_lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// A sample's stack and its state are read moments apart, so a few samples in an operator prove nothing.
constexpr double kMinShareInOperators = 0.25;

}  // namespace

SinkSites::SinkSites(const RankView& view, const Ledger& ledger) : stacks_(view.stacks()) {
  NoteSamples(ledger);
  if (view.rank.node_profile) NoteProfile(view, *view.rank.node_profile, PassesToProfile(view.window()));
  if (view.rank.call_profile) NoteProfile(view, *view.rank.call_profile, 1);
}

std::optional<uint32_t> SinkSites::Of(uint64_t stack) const {
  std::optional<uint32_t> outermost;
  for (const uint32_t index : stacks_.FrameIndexes(stack)) {
    if (outermost && (stacks_.ActivitiesAt(index) & (kInModule | kDifferentiating)) != 0) break;
    if (!IsEditable(index)) continue;
    if (calls_torch_.contains(stacks_.FunctionAt(index))) return index;
    if (!outermost || stacks_.OwnerAt(index) <= stacks_.OwnerAt(*outermost)) outermost = index;
  }
  return outermost;
}

SinkSites::Loop SinkSites::LoopOf(uint32_t site) const {
  const pb::Frame& frame = stacks_.FrameAt(site);
  return {stacks_.FunctionAt(site), frame.loops().empty() ? 0 : frame.loops(0)};
}

uint64_t SinkSites::LoopCount(uint32_t site) const {
  const auto found = loops_.find(LoopOf(site));
  return found != loops_.end() ? found->second : 0;
}

std::optional<SinkSites::Loop> SinkSites::LoopAround(uint32_t site) const {
  if (LoopCount(site) > 0) return LoopOf(site);
  for (const uint32_t first_line : stacks_.FrameAt(site).loops()) {
    if (const Loop loop(stacks_.FunctionAt(site), first_line); loops_.contains(loop)) return loop;
  }
  return std::nullopt;
}

// Returns the frame outside PyTorch that called an operator. There is none if a module, an optimizer or a
// loader lies in between: those repeat an operator for each layer, weight or sample, which is no loop that
// the caller wrote.
std::optional<uint32_t> SinkSites::DirectCaller(uint64_t stack) const {
  for (const uint32_t index : stacks_.FrameIndexes(stack)) {
    if (IsEditable(index)) return index;
    const std::string& file = stacks_.FrameAt(index).file();
    if ((stacks_.ActivitiesAt(index) & (kInModule | kTendingWeights)) != 0 ||
        absl::StrContains(file, "/torch/optim/") || absl::StrContains(file, "/torch/utils/data/"))
      break;
  }
  return std::nullopt;
}

void SinkSites::NoteCallers(uint64_t stack, bool in_torch) {
  for (const uint32_t index : stacks_.FrameIndexes(stack)) {
    in_torch |= stacks_.OwnerAt(index) == Owner::kTorch;
    if (in_torch && IsEditable(index)) calls_torch_.insert(stacks_.FunctionAt(index));
  }
}

void SinkSites::NoteSamples(const Ledger& ledger) {
  struct Times {
    uint64_t all_ns = 0;
    uint64_t in_operators_ns = 0;
  };
  absl::flat_hash_map<uint32_t, Times> by_function;
  for (const LedgerEntry& entry : ledger.entries) {
    NoteCallers(entry.stack, /*in_torch=*/false);
    const bool in_operator = entry.account == Account::kMath || entry.account == Account::kOverhead;
    for (const uint32_t index : stacks_.FrameIndexes(entry.stack)) {
      if (!IsEditable(index)) continue;
      Times& times = by_function[stacks_.FunctionAt(index)];
      times.all_ns += entry.ns;
      times.in_operators_ns += in_operator ? entry.ns : 0;
    }
  }
  for (const auto& [function, times] : by_function) {
    if (Share(times.in_operators_ns, times.all_ns) >= kMinShareInOperators) calls_torch_.insert(function);
  }
}

void SinkSites::NoteProfile(const RankView& view, const pb::NodeProfile& profile, uint64_t passes) {
  for (const pb::NodeProfile::Group& group : profile.groups()) {
    const std::optional<uint32_t> caller =
        group.name() == kStackBackward ? DirectCaller(group.stack()) : std::nullopt;
    if (caller) stacking_.insert(*caller);
  }
  for (const pb::NodeProfile::Group& group : profile.operators()) {
    NoteCallers(group.stack(), /*in_torch=*/true);
    if (group.count() < kMinOperatorsOfLoop * passes) continue;
    if (const std::optional<uint32_t> site = Of(group.stack())) repeating_.insert(*site);
    if (!IsTinyOperator(view, group)) continue;
    if (const std::optional<uint32_t> caller = DirectCaller(group.stack()))
      loops_[LoopOf(*caller)] = std::max<uint64_t>(loops_[LoopOf(*caller)], group.count());
  }
}

}  // namespace stallwatch
