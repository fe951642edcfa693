#include "collector/render/top_view.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/ledger/run_ledger.h"
#include "collector/render/sections.h"
#include "collector/render/summary.h"

namespace stallwatch {
namespace {

// A shorter silence may only mean that the rank has not been looked at, and is not shown.
constexpr uint64_t kNotableSilenceNs = 2 * kSecond;

std::string Doing(const Rank& rank) {
  if (rank.exit) return "ended";
  std::string text(PhaseName(rank.pulse.phase()));
  if (rank.pulse.wait() != pb::WAIT_NONE) absl::StrAppendFormat(&text, ": %s", WaitName(rank.pulse.wait()));
  const uint64_t silent_ns = rank.silence.without_boundary_ns();
  return silent_ns < kNotableSilenceNs ? text : text + " for " + FormatDuration(Seconds(silent_ns));
}

// The phases of a step have a column each, in this order.
struct PhaseColumn {
  pb::Phase phase;
  const char* title;
};
constexpr PhaseColumn kPhaseColumns[] = {{pb::PHASE_DATA, "data"},     {pb::PHASE_ROLLOUT, "rollout"},
                                         {pb::PHASE_FORWARD, "fwd"},   {pb::PHASE_BACKWARD, "bwd"},
                                         {pb::PHASE_OPTIMIZER, "opt"}, {pb::PHASE_OTHER, "other"}};

// The whole run is asked and not the window, so that the column does not come and go.
bool HasRollouts(const Timeline& timeline) {
  return std::ranges::any_of(timeline.CurrentRanks(), [](const Rank* rank) {
    return rank->history.whole().phase_ns[pb::PHASE_ROLLOUT] > 0;
  });
}

std::vector<std::string> RankRow(const Timeline& timeline, const Rank& rank,
                                 const std::vector<pb::Phase>& phases, bool has_gpus) {
  const StepAggregate& window = rank.history.window();
  const PhaseTimes times = PacedPhases(rank, window);
  const auto share = [&](pb::Phase phase) {
    return window.steps > 0 ? FormatPercent(Share(times[phase], TrainingTotal(times))) : "-";
  };
  const pb::Frame* line = rank.exit ? nullptr : timeline.stacks().LineToBlame(rank.pulse.stack());
  std::vector<std::string> row = {std::to_string(rank.number()),
                                  FormatCount(rank.AllSteps() + (rank.exit ? 0 : 1)),
                                  window.steps > 0 ? FormatFineDuration(window.StepSeconds()) : "-"};
  for (const pb::Phase phase : phases) row.push_back(share(phase));
  if (has_gpus) {
    const GpuLoad load = rank.UsesGpu() ? MeasureGpuLoad(rank, window) : GpuLoad();
    const std::optional<PaceSetter> pace = PaceOf(rank, window, SteadyLedger({timeline, rank}, window), load);
    row.insert(row.end(), {load.source != GpuLoad::kWaits ? FormatPercent(load.BusyShare()) : "-",
                           std::string(pace ? PaceName(*pace) : "-")});
  }
  row.insert(row.end(), {Doing(rank), line != nullptr ? timeline.Place(*line) : ""});
  return row;
}

}  // namespace

absl::Status TopView::Follow(const std::filesystem::path& trace) {
  if (std::ranges::count(hosts_, trace, &Host::trace) > 0) return absl::OkStatus();
  Host& host = hosts_.emplace_back();
  host.trace = trace;
  host.reader.SkipDrafts();
  absl::Status status = host.reader.Open(trace);
  if (!status.ok()) hosts_.pop_back();
  return status;
}

void TopView::Update() {
  is_running_ = false;
  for (Host& host : hosts_) {
    // This is asked before reading, so that the last records of a job that ends meanwhile are not missed.
    const bool is_open = IsBeingWritten(host.trace);
    host.reader.Resume();
    while (const pb::Record* record = host.reader.Next()) host.analysis.Add(*record);
    host.analysis.timeline().RefreshWindows();
    const auto& ranks = host.analysis.timeline().ranks();
    is_running_ |= is_open && (ranks.empty() ||
                               std::ranges::any_of(ranks, [](const Rank* rank) { return !rank->exit; }));
  }
}

std::string TopView::Text() const {
  Section ranks{absl::StrFormat(
      "%s: %s", std::filesystem::absolute(hosts_.front().trace).parent_path().filename().string(),
      is_running_ ? "running" : "not running")};
  const bool has_rollouts =
      std::ranges::any_of(hosts_, [](const Host& host) { return HasRollouts(host.analysis.timeline()); });
  std::vector<Table::Column>& columns = ranks.table.columns;
  columns = {{"rank"}, {"step"}, {"a step"}};
  std::vector<pb::Phase> phases;
  for (const auto& [phase, title] : kPhaseColumns) {
    if (phase == pb::PHASE_ROLLOUT && !has_rollouts) continue;
    phases.push_back(phase);
    columns.push_back({title});
  }
  const bool has_gpus = std::ranges::any_of(hosts_, [](const Host& host) {
    return std::ranges::any_of(host.analysis.timeline().CurrentRanks(), &Rank::UsesGpu);
  });
  if (has_gpus) columns.insert(columns.end(), {{"GPU busy"}, {"pace", Table::kWords}});
  columns.insert(columns.end(), {{"now in", Table::kWords}, {"line", Table::kCode}});
  std::string open;
  for (const Host& host : hosts_) {
    const Timeline& timeline = host.analysis.timeline();
    for (const Rank* rank : timeline.CurrentRanks()) {
      if (rank->TrainsOrInfers() || !rank->exit)
        ranks.table.rows.push_back(RankRow(timeline, *rank, phases, has_gpus));
    }
    for (const Finding& finding : host.analysis.Findings()) {
      if (!finding.open) continue;
      open += FindingHeadline(timeline, finding, Colour::kOff) + "\n";
      if (finding.location) open += "  --> " + Printable(timeline.Place(*finding.location)) + "\n";
    }
  }
  if (ranks.table.rows.empty()) ranks.lines.emplace_back("no rank yet");
  // Findings come first, as a screen may not hold all ranks.
  const std::string table = ToText(ranks);
  const size_t title_size = table.find('\n') + 1;
  return table.substr(0, title_size) + (open.empty() ? "no open findings\n" : open) + "\n" +
         table.substr(title_size);
}

}  // namespace stallwatch
