// Gathers a ledger's avoidable time into sinks: the functions at which a user could win it back.
//
// The hard part is to tell one costly call from overhead that is spread thin, since one line of the user's
// may lead to either. `plt.savefig()` runs thousands of lines, none of them costly, and so does
// `model(batch)`. What differs is that the model's functions call PyTorch. So time is gathered at the
// innermost function that has been seen to call PyTorch. All of a plot's time then falls to its caller, while
// a model's stays with each of its layers.
//
// Overhead counts only in a loop. Every model has some, at `backward()` and `step()` above all, and a small
// model has little else.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "collector/knowledge/library_work.h"
#include "collector/ledger/ledger.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

// What an explainer needs to know of a ledger's entry to claim it.
struct KindOfTime {
  bool Computes() const { return IsComputing(account); }

  Account account = Account::kUnknown;
  pb::Phase phase = pb::PHASE_OTHER;
  uint32_t activities = 0;  // of its stack
  bool is_in_loop = false;  // of tiny operators
  bool is_of_gpu_job = false;
};

struct Sink {
  bool Computes() const { return IsComputing(account); }

  uint64_t ns = 0;
  // These are the account, the phase and the stack with the most time.
  Account account = Account::kUnknown;
  pb::Phase phase = pb::PHASE_OTHER;
  uint32_t stack = 0;
  // The function at which the time was gathered, as one of its frames. This is null for batches, for garbage
  // collections, and where there was no stack.
  const pb::Frame* site = nullptr;
  // A library does this by itself, and none of the user's code runs inside it.
  bool is_librarys_own = false;
  // For a loop of tiny operators, this is how often one step or call runs the most frequent.
  uint64_t loop_count = 0;
  // Such a loop causes this time elsewhere, as in garbage collections. It is not part of `ns`, but removing
  // the loop would save it too.
  uint64_t caused_ns = 0;
  // This is set only for a loop on a CPU that spends most of its time in large operators, and is that time.
  // It is not part of `ns`.
  uint64_t repeated_math_ns = 0;
  std::vector<LedgerEntry> entries;
};

// Returns the sinks of the entries that `keep` accepts, with the most time first.
std::vector<Sink> FindSinks(const RankView& view, const Ledger& ledger,
                            absl::FunctionRef<bool(const KindOfTime&)> keep);
std::vector<Sink> FindSinks(const RankView& view, const Ledger& ledger, pb::Phase phase);

// Returns the kind that most of the sink's time has.
KindOfTime KindOf(const RankView& view, const Sink& sink);

// Returns whether the sink is a loop of tiny operators, and not other work in a function that has one.
bool IsLoopOfOperators(const Sink& sink);

// Returns whether the sink is large enough, in time as well as in share, to be more than the bookkeeping that
// any loop has. `share` is its part of `steps`.
bool StandsOut(const Sink& sink, double share, const StepAggregate& steps);

struct SinkLine {
  const pb::Frame* frame = nullptr;
  uint64_t ns = 0;
};

// Returns the user's lines in the entries, with the most time first.
std::vector<SinkLine> UsersLines(const Stacks& stacks, std::span<const LedgerEntry> entries);

// Divides a sink by the fix that its lines need. The first part has the costliest line, and the second may be
// empty.
std::pair<Sink, Sink> SplitByFix(const Stacks& stacks, const Sink& sink);

// Returns the samples that `keep` accepts as entries, in a fixed order. All computing counts as Python.
std::vector<LedgerEntry> EntriesOf(const StepAggregate& aggregate, SampleFilter keep);

struct WorkShare {
  const LibraryWork* work = nullptr;
  double share = 0;
  // This is the share of all work that is known. Smaller inputs make the later stages cheaper too.
  double known_share = 0;
};

// Returns the known work of a library that takes most of the entries' time, if any takes a good part.
WorkShare MainLibraryWork(const Stacks& stacks, std::span<const LedgerEntry> entries);

}  // namespace stallwatch
