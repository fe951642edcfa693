#include "collector/diagnose/support/growth_cause.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/support/graph_in_validation.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A cause must account for this much of the growth. The rest may be what malloc wastes around it.
constexpr double kMinShareOfGrowth = 0.4;
// Python's own blocks have from 16 to 512 bytes, and a dictionary or a string may hold more beside them.
constexpr double kBytesOfPythonBlock = 400;
constexpr double kMinSmallTensorsInStep = 0.5;
constexpr uint64_t kMinBlocksOfSmallPile = 16;
constexpr uint64_t kLargestSmallBlock = 16 << 10;

constexpr const char* kHelpForCycles =
    "call `gc.collect()` every few hundred steps, or use `gc.freeze()` in place of `gc.disable()`; else ";

// A job that collects by hand has no cycles that last.
bool LeavesCycles(const Rank& rank) {
  return rank.status.gc_disabled() && !rank.memory.empty() &&
         rank.memory[rank.memory.size() / 2].gc_us == rank.memory.back().gc_us;
}

double RisePerStep(const Rank& rank, const Growth& growth, Gauge gauge) {
  const MemoryPoint& last = rank.memory.back();
  return Share(SaturatingSub(last.*gauge, growth.from.*gauge), SaturatingSub(last.step, growth.from.step));
}

std::string AllocatedAt(const RankView& view, const pb::Frame* line) {
  return line != nullptr ? ", allocated at " + DescribeLine(view.timeline, *line) : "";
}

// Tables come only when something has changed, so the last holds for the steps that follow it.
struct TableSpan {
  double MibInStep(uint64_t before, uint64_t after) const {
    return Share(SaturatingSub(after, before), steps) / kMebibyte;
  }
  double EarlierMibInStep() const { return MibInStep(first.earlier_bytes, last.earlier_bytes); }
  double FreshMibInStep() const {
    return MibInStep(first.kinds.Total() - first.earlier_bytes, last.kinds.Total() - last.earlier_bytes);
  }

  const MemoryMoment& first;
  const MemoryMoment& last;
  uint64_t steps;
};

std::optional<TableSpan> TablesDuring(const Rank& rank, MemoryDevice device, const Growth& growth) {
  const PoolHistory* const pool = rank.holders.Find(device);
  if (pool == nullptr) return std::nullopt;
  // A table of the growth's first step may still show the job's set-up.
  const auto first = std::ranges::find_if(
      pool->moments, [&](const MemoryMoment& each) { return each.step > growth.from.step; });
  if (pool->moments.end() - first < 2) return std::nullopt;
  const MemoryMoment& last = pool->moments.back();
  return TableSpan{*first, last, SaturatingSub(std::max(last.step, growth.to.step), first->step)};
}

// The piles of one line at both ends of a span.
struct LinePiles {
  const pb::Frame* line = nullptr;
  Pile before;
  Pile now;
};

LinePiles FastestGrowingLine(const Stacks& stacks, const TableSpan& span) {
  std::vector<LinePiles> lines = {{}};
  const auto add = [&](const Pile& pile, Pile LinePiles::* end) {
    const pb::Frame* const line = stacks.LineToBlame(pile.stack);
    auto known = std::ranges::find(lines, line, &LinePiles::line);
    if (known == lines.end()) known = lines.insert(known, {line});
    Pile& sum = *known.*end;
    sum = {pile.stack, pile.kind, sum.bytes + pile.bytes, sum.blocks + pile.blocks};
  };
  for (const Pile& pile : span.first.piles) add(pile, &LinePiles::before);
  for (const Pile& pile : span.last.piles) add(pile, &LinePiles::now);
  return std::ranges::max(
      lines, {}, [](const LinePiles& each) { return SaturatingSub(each.now.bytes, each.before.bytes); });
}

std::optional<GrowthCause> PileOfTensors(const RankView& view, MemoryDevice device, const Growth& growth) {
  const std::optional<TableSpan> span = TablesDuring(view.rank, device, growth);
  if (!span || span->EarlierMibInStep() < kMinShareOfGrowth * growth.PerStep()) return std::nullopt;
  const LinePiles most = FastestGrowingLine(view.stacks(), *span);
  GrowthCause cause{
      absl::StrFormat("tensors pile up: %s in %s from earlier steps%s", FormatBytes(most.now.bytes),
                      FormatCount(most.now.blocks, "block"), AllocatedAt(view, most.line)),
      HelpForKeptTensors(view, device, most.line), most.line};
  if (most.now.kind != HolderKind::kActivations) return cause;
  cause.help = kHelpForGraphInValidation;
  if (const pb::Frame* const caller = CallerOfModel(view.stacks(), most.now.stack)) cause.line = caller;
  return cause;
}

const Pile* FindPileOfSmallTensors(const Rank& rank) {
  const Pile* most = nullptr;
  for (const auto& [device, pool] : rank.holders.pools()) {
    if (pool.moments.empty()) continue;
    for (const Pile& pile : pool.moments.back().piles) {
      const bool is_small =
          pile.kind == HolderKind::kKept && Share(pile.bytes, pile.blocks) < kLargestSmallBlock;
      if (is_small && pile.blocks >= (most != nullptr ? most->blocks + 1 : kMinBlocksOfSmallPile))
        most = &pile;
    }
  }
  return most;
}

std::optional<GrowthCause> PileOfSmallTensors(const RankView& view, const Growth& growth) {
  const double rate = RisePerStep(view.rank, growth, &MemoryPoint::small_blocks);
  if (rate < kMinSmallTensorsInStep) return std::nullopt;
  const Pile* const pile = FindPileOfSmallTensors(view.rank);
  const pb::Frame* const line = pile != nullptr ? view.stacks().LineToBlame(pile->stack) : nullptr;
  return GrowthCause{
      absl::StrFormat("small tensors pile up, about %s a step%s; each may hold its step's graph",
                      FormatCount(ClampToU64(rate + 0.5)), AllocatedAt(view, line)),
      "keep `.item()` of a loss or a metric, not the tensor", line};
}

GrowthCause CauseOutsideTensors(const RankView& view, const Growth& growth) {
  // A trace of an earlier release has no such count, and then no tables either.
  if (view.rank.status.python_blocks() == 0) return {.help = HelpForKeptTensors(view, std::nullopt)};
  const double objects = RisePerStep(view.rank, growth, &MemoryPoint::python_blocks);
  if (objects * kBytesOfPythonBlock >= kMinShareOfGrowth * growth.PerStep() * kMebibyte) {
    return {
        absl::StrFormat("it is not tensors but Python objects, about %s a step",
                        FormatCount(ClampToU64(objects))),
        "look for a list or a dictionary that grows in each step, as with `.tolist()` or a logger's history; "
        "`tracemalloc` finds its line"};
  }
  return {"it is neither PyTorch's tensors nor small Python objects",
          "look for kept NumPy arrays, images, figures or batches from workers, and for a sum such as "
          "`total += loss`, which keeps every step's graph: add `loss.item()`"};
}

}  // namespace

std::string HelpForKeptTensors(const RankView& view, MemoryDevice device, const pb::Frame* line) {
  if (line != nullptr && absl::StrContains(line->source(), "create_graph"))
    return "`create_graph=True` leaves each step's graph in `.grad`: use `torch.autograd.grad`, or set the "
           "gradients to None after each step";
  if (line != nullptr && line->function() == "__getitem__")
    return "look for a cache in the data set, and bound it";
  return absl::StrFormat(
      "%slook for a list, a sum or a carried state that keeps these tensors from each step: keep `.item()` "
      "or %s, and `.detach()` a state",
      LeavesCycles(view.rank) ? kHelpForCycles : "",
      device ? "`.detach().cpu()`" : "only the figures needed");
}

bool TablesShowNoLeak(const RankView& view, MemoryDevice device, const Growth& growth) {
  // A tensor that is made longer in each step exists twice for a moment, so what is fresh must grow faster.
  constexpr double kMinFactorOfFresh = 1.5;
  const std::optional<TableSpan> span = TablesDuring(view.rank, device, growth);
  if (!span) return false;
  const bool batches_grow = span->FreshMibInStep() >= kMinShareOfGrowth * growth.PerStep();
  // A GPU's gauge holds nothing but tensors.
  if (span->EarlierMibInStep() < kMinShareOfGrowth * growth.PerStep()) return batches_grow || device;
  // A variable still holds the last step's output, which grows with the batch too.
  const LinePiles most = FastestGrowingLine(view.stacks(), *span);
  return batches_grow && most.now.blocks <= most.before.blocks &&
         span->FreshMibInStep() >= kMinFactorOfFresh * span->EarlierMibInStep();
}

GrowthCause CauseOfGrowth(const RankView& view, MemoryDevice device, const Growth& growth) {
  std::optional<GrowthCause> cause = PileOfTensors(view, device, growth);
  if (!cause) cause = PileOfSmallTensors(view, growth);
  if (!cause)
    cause =
        device ? GrowthCause{.help = HelpForKeptTensors(view, device)} : CauseOutsideTensors(view, growth);
  if (!LeavesCycles(view.rank)) return *cause;
  cause->note += cause->note.empty() ? "" : "; ";
  cause->note += "`gc.disable()` has been called, so what is in reference cycles is never freed";
  if (!cause->help.starts_with(kHelpForCycles)) cause->help.insert(0, kHelpForCycles);
  return *cause;
}

GrowthCause CauseOfGrowthInWorkers(const RankView& view, const Growth& growth) {
  const Rank& rank = view.rank;
  if (rank.pulse.worker_resident_mib() == 0 && growth.to.workers_resident_mib == 0) {
    return {
        .help =
            "look for a cache in the data set; forked workers also copy the Python lists that they read, so "
            "keep those in NumPy arrays or tensors"};
  }
  // A page that a worker copies was in its memory before, as a shared one.
  const uint64_t new_mib = SaturatingSub(growth.to.workers_resident_mib, growth.from.workers_resident_mib);
  if (new_mib < kMinShareOfGrowth * growth.amount) {
    return {"the workers allocate little, but copy the pages that they shared with the training process",
            "reading a Python object writes its reference count, so keep the data set's large lists and "
            "dictionaries in NumPy arrays or tensors"};
  }
  const auto& holders = rank.holders.workers_table().holders();
  const uint64_t workers = rank.loader ? std::max(rank.loader->workers(), 1U) : 1;
  if (holders.empty() || holders[0].bytes() * workers < kMinShareOfGrowth * growth.amount * kMebibyte) {
    return {"the workers allocate it anew, and not as tensors",
            "look for a cache in the data set: each worker keeps a copy of its own"};
  }
  const pb::Frame* const line = view.stacks().LineToBlame(holders[0].stack());
  return {absl::StrFormat("tensors pile up: one worker has %s in %s%s", FormatBytes(holders[0].bytes()),
                          FormatCount(holders[0].blocks(), "block"), AllocatedAt(view, line)),
          "look for a cache in the data set: each worker keeps a copy of its own", line};
}

bool WantsLinesOfSmallTensors(const RankView& view) {
  // The lines are asked for early, so that they are known by the time of the finding.
  constexpr double kShareOfThreshold = 0.25;
  constexpr size_t kMinPoints = 4;
  constexpr uint64_t kMinSteps = 16;
  const Rank& rank = view.rank;
  if (FindPileOfSmallTensors(rank) != nullptr) return false;
  const std::optional<Growth> growth =
      FindSteadyGrowth(rank.memory, &MemoryPoint::trainer_mib,
                       {kMinPoints, kMinSteps, kShareOfThreshold * view.thresholds().memory_growth_mib});
  return growth && RisePerStep(rank, *growth, &MemoryPoint::small_blocks) >= kMinSmallTensorsInStep;
}

}  // namespace stallwatch
