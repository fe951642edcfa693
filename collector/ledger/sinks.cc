#include "collector/ledger/sinks.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "collector/ledger/host_charges.h"
#include "collector/ledger/sink_sites.h"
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
// A loop mostly computes if its large operators take this many times as long as all its overhead.
constexpr double kFactorOfComputingLoop = 2;
// Freeing the graph took 4% to 7% as long as going backward through it, in four loops of tiny operators.
constexpr double kMaxFreeingShareOfBackward = 0.07;

using TimeFilter = absl::FunctionRef<bool(const KindOfTime&)>;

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

// A loop's time is split between dispatching and Python by chance, and its fix is the same.
bool IsMuchOverhead(uint64_t overhead_ns, uint64_t all_ns) { return 3 * overhead_ns >= all_ns; }

// Returns the loops on a CPU that spend most of their time in large operators, each with that time.
absl::flat_hash_map<SinkSites::Loop, uint64_t> ComputingLoops(const RankView& view, const Ledger& ledger,
                                                              const SinkSites& sites, TimeFilter keep) {
  if (view.rank.UsesGpu()) return {};
  absl::flat_hash_map<SinkSites::Loop, AccountTimes> times;
  for (const LedgerEntry& entry : ledger.entries) {
    const std::optional<uint32_t> site = sites.Of(entry.stack);
    const std::optional<SinkSites::Loop> loop = site ? sites.LoopAround(*site) : std::nullopt;
    // Math counts where the overhead beside it does, so a validation's says nothing about the training.
    if (!loop || !keep({Account::kOverhead, entry.phase, view.stacks().Activities(entry.stack), true}))
      continue;
    if (entry.account == Account::kMath ? sites.Repeats(*site) : sites.LoopCount(*site) > 0)
      times[*loop][entry.account] += entry.ns;
  }
  absl::flat_hash_map<SinkSites::Loop, uint64_t> loops;
  for (const auto& [loop, each] : times) {
    const uint64_t avoidable_ns = each[Account::kOverhead] + each[Account::kPython];
    if (IsMuchOverhead(each[Account::kOverhead], avoidable_ns) &&
        each[Account::kMath] >= kFactorOfComputingLoop * avoidable_ns)
      loops[loop] = each[Account::kMath];
  }
  return loops;
}

// Returns the time outside the sink that its loops cause. Their tensors set off garbage collections, and
// backward takes their stacked results apart again. Their graph is freed by whichever caller drops the loss,
// where it looks like that caller's Python.
uint64_t TimeCausedByLoops(const Stacks& stacks, const Ledger& ledger, const SinkSites& sites,
                           const Sink& sink, uint32_t function) {
  absl::flat_hash_set<uint32_t> callers;  // with the function itself
  uint64_t backward_ns = 0;
  for (const LedgerEntry& entry : sink.entries) {
    if (entry.account != Account::kOverhead || entry.phase != pb::PHASE_BACKWARD) continue;
    backward_ns += entry.ns;
    for (const uint32_t index : stacks.FrameIndexes(entry.stack)) callers.insert(stacks.FunctionAt(index));
  }
  uint64_t ns = 0;
  uint64_t callers_python_ns = 0;
  for (const LedgerEntry& entry : ledger.entries) {
    if (entry.account != Account::kGc && !IsComputing(entry.account)) continue;
    const std::optional<uint32_t> site = sites.Of(entry.stack);
    if (!site) continue;
    const bool is_own = stacks.FunctionAt(*site) == function;
    const bool is_in_caller = callers.contains(stacks.FunctionAt(*site));
    const bool is_in_loop = sites.LoopCount(*site) > 0;
    if (entry.account == Account::kGc && is_own && is_in_loop) ns += entry.ns;
    if (entry.account == Account::kOverhead && is_in_caller && !is_in_loop && sites.StacksTensors(*site))
      ns += entry.ns;
    if (entry.account == Account::kPython && is_in_caller && !is_own) callers_python_ns += entry.ns;
  }
  return ns + std::min(callers_python_ns, ClampToU64(kMaxFreeingShareOfBackward * backward_ns));
}

}  // namespace

std::vector<Sink> FindSinks(const RankView& view, const Ledger& ledger, TimeFilter keep) {
  const Stacks& stacks = view.stacks();
  const SinkSites sites(view, ledger);
  const auto computing_loops = ComputingLoops(view, ledger, sites, keep);
  // A loop that mostly computes is a sink of its own, so that it does not excuse the rest of its function.
  using Place = std::pair<uint32_t, std::optional<SinkSites::Loop>>;
  absl::btree_map<Place, Sink> by_place;
  absl::btree_map<Place, uint64_t> librarys_own_ns;
  // Time that belongs to no function makes one sink for each account.
  absl::btree_map<Account, Sink> by_account;
  for (const LedgerEntry& entry : ledger.entries) {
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
    Place place(stacks.FunctionAt(*site), std::nullopt);
    if (IsComputing(entry.account) && computing_loops.contains(sites.LoopOf(*site)))
      place.second = sites.LoopOf(*site);
    Sink& sink = by_place[place];
    sink.site = &stacks.FrameAt(*site);
    sink.loop_count = std::max(sink.loop_count, loop_count);
    sink.entries.push_back(entry);
    if (!RunsUsersCodeInside(stacks, entry.stack, sink.site)) librarys_own_ns[place] += entry.ns;
  }
  std::vector<Sink> sinks;
  for (auto& [account, sink] : by_account) Summarise(sinks.emplace_back(std::move(sink)));
  for (auto& [place, sink] : by_place) {
    const auto& [function, computing_loop] = place;
    Summarise(sink);
    if (sink.loop_count > 0) sink.caused_ns = TimeCausedByLoops(stacks, ledger, sites, sink, function);
    if (computing_loop) sink.repeated_math_ns = computing_loops.at(*computing_loop);
    sink.is_librarys_own = 2 * librarys_own_ns[place] > sink.ns;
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

bool IsLoopOfOperators(const Sink& sink) {
  return sink.loop_count > 0 && IsMuchOverhead(Ledger{sink.entries}.ByAccount()[Account::kOverhead], sink.ns);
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
  if (!parts.first.Computes()) parts.first.caused_ns = 0;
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
