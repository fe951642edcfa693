#include "collector/diagnose/support/long_set_up.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/sink_text.h"
#include "collector/ledger/host_charges.h"

namespace stallwatch {
namespace {

// Imports, a library's set-up and the wait for other ranks take some seconds in any job.
constexpr uint64_t kMinLongSetUpNs = 60 * kSecond;
// The user's own code is worth a note much sooner.
constexpr uint64_t kMinOwnSetUpNs = 3 * kSecond;

bool IsImporting(const Stacks& stacks, uint64_t stack) {
  return std::ranges::any_of(stacks.FrameIndexes(stack),
                             [&](uint32_t index) { return IsImportSystem(stacks.FrameAt(index).file()); });
}

// Returns the largest sink in start-up, or in the other time outside the steady steps, if it is worth a note.
std::optional<Sink> FindLongSetUp(const RankView& view, bool is_start_up) {
  const StepHistory& history = view.rank.history;
  const uint64_t run_ns = Total(history.whole().phase_ns);
  const auto find = [&](const Ledger& ledger, uint64_t min_ns) -> std::optional<Sink> {
    // Later validation and rollouts are judged apart, and so are batches that were steps for a while.
    std::vector<Sink> sinks = FindSinks(view, ledger, [&](const KindOfTime& each) {
      return IsPartOfUpdate(each.phase) || (is_start_up && !history.was_provisional());
    });
    const double limit = view.thresholds().warning_share;
    if (sinks.empty() || sinks.front().ns < min_ns || Share(sinks.front().ns, run_ns) < limit)
      return std::nullopt;
    return std::move(sinks.front());
  };
  Ledger ledger = ChargeHost(view, is_start_up ? history.start_up() : history.unsteady());
  // After training, a process may wait for its user or for requests, so only computing counts there.
  std::erase_if(ledger.entries, [&](const LedgerEntry& entry) {
    const uint32_t activities = view.stacks().Activities(entry.stack);
    const bool rests = AwaitsUser({}, activities) || AwaitsRequest(activities);
    return rests || entry.stack == 0 || (!is_start_up && entry.account != Account::kPython);
  });
  if (std::optional<Sink> sink = find(ledger, kMinLongSetUpNs)) return sink;
  // Between calls of a model, as when features are extracted, a wait is no part of setting up.
  std::erase_if(ledger.entries, [&](const LedgerEntry& entry) {
    return IsImporting(view.stacks(), entry.stack) ||
           (entry.account != Account::kPython && IsPartOfUpdate(entry.phase));
  });
  std::optional<Sink> sink = find(ledger, kMinOwnSetUpNs);
  return sink && !sink->is_librarys_own ? sink : std::nullopt;
}

}  // namespace

std::optional<Finding> DetectLongSetUp(const RankView& view) {
  const StepHistory& history = view.rank.history;
  if (!view.rank.exit || history.steps() == 0) return std::nullopt;
  for (const bool is_start_up : {true, false}) {
    const std::optional<Sink> found = FindLongSetUp(view, is_start_up);
    if (!found) continue;
    const Sink& sink = *found;
    const char* const before = history.runs_inference() ? "before the first batch" : "before training";
    const uint64_t step = is_start_up ? 1 : history.steps();
    Finding finding{
        .id = catalog::kTimeSink.id,
        .kind = Finding::Kind::kOngoing,
        .severity = Severity::kNote,
        .subject = "outside the steps",
        .first_step = step,
        .last_step = step,
        .lost_s = Seconds(sink.ns),
        .message = absl::StrFormat("%s %s took %s", NameSink(view, sink),
                                   is_start_up ? before : "outside the steady steps",
                                   FormatDuration(Seconds(sink.ns))),
    };
    finding.help = DescribeSink(finding, view, sink);
    // The usual advice is for what a loop repeats.
    if (IsPartOfUpdate(sink.phase)) {
      finding.help = is_start_up
                         ? "if every run does that, save its result and load it"
                         : "if that is longer than you meant, make it cheaper, or leave it to another job";
    }
    return finding;
  }
  return std::nullopt;
}

}  // namespace stallwatch
