#include "collector/trace/job_traces.h"

#include <absl/container/btree_map.h>

#include <algorithm>

#include "collector/trace/run_folder.h"
#include "collector/trace/trace_head.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// A series is the runs that one host made with the same lowest rank, oldest first by that host's clock.
using Series = std::vector<TraceHead>;

// An hour is more than hosts' clocks differ, and more than hosts wait for each other at the start of a job.
constexpr double kMaxStartGapS = 3600;

double SecondsFromStart(const TraceHead& own, int64_t unix_time_s) {
  return std::abs(static_cast<double>(unix_time_s) - static_cast<double>(own.run.unix_time_s()));
}

// Returns the series of the runs beside `own` that have its job id and world size, `own` included. Runs whose
// trace cannot be read are added to `unreadable`.
std::vector<Series> RunsWithSameJobId(const TraceHead& own, std::vector<fs::path>& unreadable) {
  absl::btree_map<std::pair<uint32_t, std::string>, Series> by_place;
  for (const fs::path& path : ListRuns(own.path.parent_path().parent_path())) {
    std::optional<TraceHead> head = ReadTraceHead(path, HeadDepth::kRun);
    if (!head) unreadable.push_back(path);
    if (head && head->run.job_id() == own.run.job_id()) head = ReadTraceHead(path, HeadDepth::kFirstStep);
    if (!head || head->ranks.empty() || head->world_size != own.world_size) continue;
    by_place[{*head->ranks.begin(), head->run.host()}].push_back(*std::move(head));
  }
  std::vector<Series> all;
  for (auto& [place, series] : by_place) {
    std::ranges::stable_sort(series, {}, [](const TraceHead& head) { return head.run.unix_time_s(); });
    all.push_back(std::move(series));
  }
  return all;
}

// Goes through the candidates in order, and keeps each that shares no rank with one already kept.
std::vector<const TraceHead*> WithDistinctRanks(const std::vector<const TraceHead*>& candidates) {
  std::vector<const TraceHead*> chosen;
  absl::btree_set<uint32_t> ranks;
  for (const TraceHead* head : candidates) {
    if (std::ranges::any_of(head->ranks, [&](uint32_t rank) { return ranks.contains(rank); })) continue;
    ranks.insert(head->ranks.begin(), head->ranks.end());
    chosen.push_back(head);
  }
  return chosen;
}

// Picks one run for each host: by its position in the series if that pairs all of them, and otherwise by the
// time of its start.
std::vector<const TraceHead*> ChooseHosts(const TraceHead& own, const std::vector<Series>& all) {
  for (const Series& own_series : all) {
    const auto found = std::ranges::find(own_series, own.path, &TraceHead::path);
    if (found == own_series.end()) continue;
    std::vector<const TraceHead*> paired;
    for (const Series& series : all) {
      if (series.size() == own_series.size()) paired.push_back(&series[found - own_series.begin()]);
    }
    if (WithDistinctRanks(paired).size() == all.size()) return paired;
  }
  const auto distance_s = [&](const TraceHead* head) {
    return SecondsFromStart(own, head->run.unix_time_s());
  };
  std::vector<const TraceHead*> nearest = {&own};
  for (const Series& series : all) {
    for (const TraceHead& head : series) {
      if (distance_s(&head) <= kMaxStartGapS) nearest.push_back(&head);
    }
  }
  std::ranges::stable_sort(nearest, {}, distance_s);
  return WithDistinctRanks(nearest);
}

// Nothing tells which job an unreadable run belongs to. Such a run may be this job's if it began nearer in
// time than a run that was chosen, which may then be an earlier job's. If ranks are missing, any start within
// the hour will do.
bool MayBelongToJob(const fs::path& unreadable, const TraceHead& own,
                    const std::vector<const TraceHead*>& chosen) {
  size_t ranks = 0;
  double max_gap_s = 0;
  for (const TraceHead* head : chosen) {
    ranks += head->ranks.size();
    max_gap_s = std::max(max_gap_s, SecondsFromStart(own, head->run.unix_time_s()));
  }
  if (ranks < own.world_size) max_gap_s = kMaxStartGapS;
  return SecondsFromStart(own, EstimateStartTime(unreadable)) < max_gap_s;
}

}  // namespace

std::vector<fs::path> FindJobTraces(const fs::path& trace) {
  std::error_code error;
  const fs::path path = fs::canonical(trace, error);
  if (error || !fs::is_regular_file(path, error)) return {trace};
  std::optional<TraceHead> own = ReadTraceHead(path, HeadDepth::kRun);
  if (own && !own->run.job_id().empty()) own = ReadTraceHead(path, HeadDepth::kFirstStep);
  if (!own || own->ranks.empty() || own->ranks.size() == own->world_size) return {trace};

  std::vector<fs::path> unreadable;
  const std::vector<Series> all = RunsWithSameJobId(*own, unreadable);
  std::vector<const TraceHead*> heads = ChooseHosts(*own, all);
  std::ranges::sort(heads, {}, [](const TraceHead* head) { return *head->ranks.begin(); });
  std::vector<fs::path> traces;
  traces.reserve(heads.size());
  for (const TraceHead* head : heads) traces.push_back(head->path == path ? trace : head->path);
  for (const fs::path& other : unreadable) {
    if (MayBelongToJob(other, *own, heads)) traces.push_back(other);
  }
  return traces;
}

}  // namespace stallwatch
