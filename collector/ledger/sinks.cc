#include "collector/ledger/sinks.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "collector/ledger/host_charges.h"
#include "collector/ledger/operator_lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Any loop computes for a moment between its operators, which is a good share of a toy model's step. Below
// this time, such a sink must take half of the step.
constexpr double kMinComputingNs = kMillisecond;
constexpr double kMinShareOfBriefSink = 0.5;
// A framework such as Lightning has more bookkeeping, and its code is not the user's to change.
constexpr double kMinLibraryComputingNs = 20 * kMillisecond;
constexpr double kMinShareOfLibraryWork = 0.3;
// A sample's stack and its state are read moments apart, so a few samples in an operator prove nothing.
constexpr double kMinShareInOperators = 0.25;

class Sites {
 public:
  Sites(const RankView& view, const Ledger& ledger) : stacks_(view.stacks()) {
    NoteSamples(ledger);
    if (view.rank.node_profile) NoteProfile(view, *view.rank.node_profile, PassesToProfile(view.window()));
    if (view.rank.call_profile) NoteProfile(view, *view.rank.call_profile, 1);
  }

  // Returns the innermost frame whose function calls PyTorch, or that PyTorch has called, as it does a hook.
  // Where there is none, as on another thread, it returns the user's outermost frame, or else a library's.
  std::optional<uint32_t> Of(uint64_t stack) const {
    std::optional<uint32_t> outermost;
    for (const uint32_t index : stacks_.FrameIndexes(stack)) {
      if (outermost && (stacks_.ActivitiesAt(index) & (kInModule | kDifferentiating)) != 0) break;
      if (!IsEditable(index)) continue;
      if (calls_torch_.contains(stacks_.FunctionAt(index))) return index;
      if (!outermost || stacks_.OwnerAt(index) <= stacks_.OwnerAt(*outermost)) outermost = index;
    }
    return outermost;
  }

  // Returns 0 unless the frame is in a loop of tiny operators.
  uint64_t LoopCount(uint32_t site) const {
    const auto found = loops_.find(LoopOf(site));
    return found != loops_.end() ? found->second : 0;
  }

  // Returns whether the line calls an operator of any size as often as a loop does.
  bool Repeats(uint32_t site) const { return repeating_.contains(site); }

 private:
  using Loop = std::pair<uint32_t, uint32_t>;  // a function, and the first line of a loop in it or 0

  bool IsEditable(uint32_t index) const { return stacks_.OwnerAt(index) <= Owner::kLibrary; }

  Loop LoopOf(uint32_t index) const {
    const pb::Frame& frame = stacks_.FrameAt(index);
    return {stacks_.FunctionAt(index), frame.loops().empty() ? 0 : frame.loops(0)};
  }

  void NoteCallers(uint64_t stack, bool in_torch) {
    for (const uint32_t index : stacks_.FrameIndexes(stack)) {
      in_torch |= stacks_.OwnerAt(index) == Owner::kTorch;
      if (in_torch && IsEditable(index)) calls_torch_.insert(stacks_.FunctionAt(index));
    }
  }

  void NoteSamples(const Ledger& ledger) {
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

  // Returns the frame outside PyTorch that called an operator. There is none if a module, an optimizer or a
  // loader lies in between: those repeat an operator for each layer, weight or sample, which is no loop that
  // the caller wrote.
  std::optional<uint32_t> DirectCaller(uint64_t stack) const {
    for (const uint32_t index : stacks_.FrameIndexes(stack)) {
      if (IsEditable(index)) return index;
      const std::string& file = stacks_.FrameAt(index).file();
      if ((stacks_.ActivitiesAt(index) & (kInModule | kTendingWeights)) != 0 ||
          absl::StrContains(file, "/torch/optim/") || absl::StrContains(file, "/torch/utils/data/"))
        break;
    }
    return std::nullopt;
  }

  void NoteProfile(const RankView& view, const pb::NodeProfile& profile, uint64_t passes) {
    for (const pb::NodeProfile::Group& group : profile.operators()) {
      NoteCallers(group.stack(), /*in_torch=*/true);
      if (group.count() < kMinOperatorsOfLoop * passes) continue;
      if (const std::optional<uint32_t> site = Of(group.stack())) repeating_.insert(*site);
      if (!IsTinyOperator(view, group)) continue;
      if (const std::optional<uint32_t> caller = DirectCaller(group.stack()))
        loops_[LoopOf(*caller)] = std::max<uint64_t>(loops_[LoopOf(*caller)], group.count());
    }
  }

  const Stacks& stacks_;
  absl::flat_hash_set<uint32_t> calls_torch_;
  absl::flat_hash_set<uint32_t> repeating_;
  absl::flat_hash_map<Loop, uint64_t> loops_;
};

bool IsAvoidableAtLine(Account account) {
  return account == Account::kOverhead || account == Account::kPython || account == Account::kSleep ||
         account == Account::kIo || account == Account::kLock || account == Account::kGil ||
         account == Account::kCopy;
}

bool RunsUsersCodeInside(const Stacks& stacks, uint64_t stack, const pb::Frame* site) {
  for (const uint32_t index : stacks.FrameIndexes(stack)) {
    if (stacks.OwnerAt(index) == Owner::kUser) return true;
    if (&stacks.FrameAt(index) == site) break;
  }
  return false;
}

void Summarise(Sink& sink) {
  const Ledger ledger{sink.entries};
  const PhaseTimes phases = ledger.ByPhase();
  sink.ns = Total(phases);
  sink.account = ledger.ByAccount().Ranked().front();
  sink.phase = std::ranges::max(kPhases, {}, [&](pb::Phase phase) { return phases[phase]; });
  sink.stack = std::ranges::max(sink.entries, {}, &LedgerEntry::ns).stack;
}

// Lines need the same fix if they do the same work of a library, or else if they wait alike or both compute.
std::pair<const LibraryWork*, Account> KindOfFix(const Stacks& stacks, const Ledger& line) {
  const LibraryWork* const work = MainLibraryWork(stacks, line.entries).work;
  if (work != nullptr && !work->serves_others) return {work, Account::kUnknown};
  AccountTimes times = line.ByAccount();
  times[Account::kPython] += std::exchange(times[Account::kOverhead], 0);
  return {nullptr, times.Ranked().front()};
}

// A file that is written or read less often is also opened and closed less often.
bool OpensFileFor(const pb::Frame* line, const pb::Frame* other, const Ledger& of_other) {
  return line != nullptr && other != nullptr && absl::StrContains(line->source(), "open(") &&
         line->file() == other->file() && line->function() == other->function() &&
         of_other.ByAccount()[Account::kIo] > 0;
}

}  // namespace

std::vector<Sink> FindSinks(const RankView& view, const Ledger& ledger,
                            absl::FunctionRef<bool(const KindOfTime&)> keep) {
  const Stacks& stacks = view.stacks();
  const Sites sites(view, ledger);
  absl::btree_map<uint32_t, Sink> by_function;
  absl::flat_hash_map<uint32_t, uint64_t> librarys_own_ns;
  // Time that belongs to no function makes one sink for each account.
  absl::btree_map<Account, Sink> by_account;
  absl::flat_hash_map<uint32_t, uint64_t> garbage_ns;
  absl::flat_hash_map<uint32_t, uint64_t> repeated_math_ns;
  for (const LedgerEntry& entry : ledger.entries) {
    if (entry.account == Account::kMath) {
      const std::optional<uint32_t> caller = sites.Of(entry.stack);
      if (caller && sites.Repeats(*caller)) repeated_math_ns[stacks.FunctionAt(*caller)] += entry.ns;
    }
    if (entry.account == Account::kGc) {
      const std::optional<uint32_t> cause = sites.Of(entry.stack);
      if (cause && sites.LoopCount(*cause) > 0) garbage_ns[stacks.FunctionAt(*cause)] += entry.ns;
    }
    const bool is_one_cause = entry.account == Account::kData || entry.account == Account::kGc;
    if (!is_one_cause && !IsAvoidableAtLine(entry.account)) continue;
    const std::optional<uint32_t> site = is_one_cause ? std::nullopt : sites.Of(entry.stack);
    const uint64_t loop_count = site ? sites.LoopCount(*site) : 0;
    if (!keep({entry.account, entry.phase, stacks.Activities(entry.stack), loop_count > 0,
               view.rank.UsesGpu()}))
      continue;
    if (!site) {
      // Computing with no stack may be spread over any number of places.
      if (!IsComputing(entry.account)) by_account[entry.account].entries.push_back(entry);
      continue;
    }
    if (entry.account == Account::kOverhead && loop_count == 0) continue;
    Sink& sink = by_function[stacks.FunctionAt(*site)];
    sink.site = &stacks.FrameAt(*site);
    sink.loop_count = std::max(sink.loop_count, loop_count);
    sink.entries.push_back(entry);
    if (!RunsUsersCodeInside(stacks, entry.stack, sink.site))
      librarys_own_ns[stacks.FunctionAt(*site)] += entry.ns;
  }
  std::vector<Sink> sinks;
  for (auto& [account, sink] : by_account) Summarise(sinks.emplace_back(std::move(sink)));
  for (auto& [function, sink] : by_function) {
    Summarise(sink);
    sink.garbage_ns = garbage_ns[function];
    sink.repeated_math_ns = repeated_math_ns[function];
    sink.is_librarys_own = 2 * librarys_own_ns[function] > sink.ns;
    sinks.push_back(std::move(sink));
  }
  std::ranges::stable_sort(sinks, std::ranges::greater(), &Sink::ns);
  return sinks;
}

std::vector<Sink> FindSinks(const RankView& view, const Ledger& ledger, pb::Phase phase) {
  return FindSinks(view, ledger, [&](const KindOfTime& time) { return time.phase == phase; });
}

KindOfTime KindOf(const RankView& view, const Sink& sink) {
  return {sink.account, sink.phase, view.stacks().Activities(sink.stack), sink.loop_count > 0,
          view.rank.UsesGpu()};
}

// A loop's time is split between dispatching and Python by chance, and its fix is the same.
bool IsLoopOfOperators(const Sink& sink) {
  return sink.loop_count > 0 && 3 * Ledger{sink.entries}.ByAccount()[Account::kOverhead] >= sink.ns;
}

bool StandsOut(const Sink& sink, double share, const StepAggregate& steps) {
  if (!sink.Computes()) return true;
  const double floor_ns = sink.is_librarys_own ? kMinLibraryComputingNs : kMinComputingNs;
  return steps.PerStep(sink.ns) >= floor_ns || share >= kMinShareOfBriefSink;
}

std::vector<SinkLine> UsersLines(const Stacks& stacks, std::span<const LedgerEntry> entries) {
  std::vector<SinkLine> lines;
  for (const LedgerEntry& entry : entries) {
    const pb::Frame* const frame = stacks.LineToBlame(entry.stack, Blame::kUserOnly);
    if (frame == nullptr) continue;
    auto same = std::ranges::find(lines, frame, &SinkLine::frame);
    if (same == lines.end()) same = lines.insert(same, {frame});
    same->ns += entry.ns;
  }
  std::ranges::stable_sort(lines, std::ranges::greater(), &SinkLine::ns);
  return lines;
}

std::pair<Sink, Sink> SplitByFix(const Stacks& stacks, const Sink& sink) {
  // All frames lie in one array, so the order of their addresses is the same in every run.
  absl::btree_map<const pb::Frame*, Ledger> by_line;
  for (const LedgerEntry& entry : sink.entries)
    by_line[stacks.LineToBlame(entry.stack, Blame::kUserOnly)].entries.push_back(entry);
  std::pair<Sink, Sink> parts{sink, {.site = sink.site, .loop_count = sink.loop_count}};
  if (by_line.empty()) return parts;
  parts.first.entries.clear();
  const auto costliest =
      std::ranges::max_element(by_line, {}, [](const auto& each) { return each.second.TotalNs(); });
  const auto fix = KindOfFix(stacks, costliest->second);
  for (const auto& [frame, line] : by_line) {
    const bool is_mended_too =
        KindOfFix(stacks, line) == fix || OpensFileFor(frame, costliest->first, costliest->second);
    Sink& part = is_mended_too ? parts.first : parts.second;
    part.entries.insert(part.entries.end(), line.entries.begin(), line.entries.end());
  }
  Summarise(parts.first);
  if (!parts.second.entries.empty()) Summarise(parts.second);
  if (!parts.first.Computes()) parts.first.garbage_ns = 0;
  return parts;
}

std::vector<LedgerEntry> EntriesOf(const StepAggregate& aggregate, SampleFilter keep) {
  std::vector<LedgerEntry> entries;
  for (const auto& [key, weight] : aggregate.samples) {
    if (!keep(key)) continue;
    entries.push_back({AccountOfSample(key), KnownPhase(key.phase), key.stack, weight.ns});
  }
  std::ranges::sort(entries, {}, [](const LedgerEntry& entry) {
    return std::tuple(entry.stack, entry.phase, entry.account, entry.ns);
  });
  return entries;
}

WorkShare MainLibraryWork(const Stacks& stacks, std::span<const LedgerEntry> entries) {
  absl::btree_map<const LibraryWork*, uint64_t> by_work;
  uint64_t all_ns = 0;
  uint64_t known_ns = 0;
  for (const LedgerEntry& entry : entries) {
    all_ns += entry.ns;
    const LibraryWork* work = nullptr;
    for (const uint32_t index : stacks.FrameIndexes(entry.stack)) {
      if (stacks.OwnerAt(index) == Owner::kUser) break;
      const pb::Frame& frame = stacks.FrameAt(index);
      const LibraryWork* const outer = FindLibraryWork(frame.file(), frame.function());
      if (outer != nullptr && (work == nullptr || work->serves_others)) work = outer;
    }
    if (work == nullptr) continue;
    by_work[work] += entry.ns;
    known_ns += entry.ns;
  }
  if (by_work.empty()) return {};
  const auto& [work, ns] =
      *std::ranges::max_element(by_work, {}, [](const auto& each) { return each.second; });
  return Share(ns, all_ns) >= kMinShareOfLibraryWork
             ? WorkShare{work, Share(ns, all_ns), Share(known_ns, all_ns)}
             : WorkShare();
}

}  // namespace stallwatch
