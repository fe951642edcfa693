#include "collector/trace/job_traces.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>
#include <queue>

#include "collector/common/phases.h"
#include "collector/trace/renumbering.h"
#include "collector/trace/run_folder.h"
#include "collector/trace/trace_head.h"
#include "collector/trace/trace_reader.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// Clocks drift apart by less than one part in this. More is a rank that is really late.
constexpr int64_t kSlowestDrift = 1000;
constexpr uint64_t kRememberedSteps = 4096;
constexpr uint64_t kRecordsBetweenReports = 4096;

// The runs that one host made with the same ranks, oldest first by its own clock.
using Series = std::vector<TraceHead>;

std::vector<Series> RunsWithSameJobId(const TraceHead& own) {
  absl::btree_map<std::pair<uint32_t, std::string>, Series> by_place;
  for (const fs::path& path : ListRuns(own.path.parent_path().parent_path())) {
    std::optional<TraceHead> head = ReadTraceHead(path, HeadDepth::kRun);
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

// Takes each that brings only new ranks.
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

// Jobs reuse a rendezvous address. If every host has as many runs with it, their order pairs them, whatever
// the clocks say. Otherwise only the times of their starts are left to go by.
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
  // More than clocks differ, and than hosts wait for each other.
  constexpr double kFarthestStartS = 3600;
  const auto distance_s = [&](const TraceHead* head) {
    return std::abs(static_cast<double>(head->run.unix_time_s()) -
                    static_cast<double>(own.run.unix_time_s()));
  };
  std::vector<const TraceHead*> nearest = {&own};
  for (const Series& series : all) {
    for (const TraceHead& head : series) {
      if (distance_s(&head) <= kFarthestStartS) nearest.push_back(&head);
    }
  }
  std::ranges::stable_sort(nearest, {}, distance_s);
  return WithDistinctRanks(nearest);
}

// Puts a host's times on the job's clock, on which all hosts end a step at about the same time.
class HostClock {
 public:
  using StepEnds = absl::flat_hash_map<uint64_t, int64_t>;

  explicit HostClock(int64_t offset_ns = 0) : offset_ns_(offset_ns) {}

  // Never goes back, so that a host's records keep their order.
  int64_t Advance(const pb::Record& record) {
    if (record.time_ns() != 0)
      now_ns_ = std::max(now_ns_, static_cast<int64_t>(record.time_ns() + offset_ns_));
    return now_ns_;
  }

  // `ends` has when the first host ended each recent step.
  void AddStep(const pb::Record& record, StepEnds& ends) {
    const uint64_t steps = ++steps_by_process_[record.process()];
    if (steps <= steps_) return;
    steps_ = steps;
    const uint64_t end_ns = record.time_ns() + offset_ns_;
    const uint64_t first_end_ns = ends.try_emplace(steps, end_ns).first->second;
    const uint64_t most_ns = Total(ToPhaseTimes(record.step().phase_ns())) / kSlowestDrift;
    const auto late_ns = static_cast<int64_t>(end_ns - first_end_ns);
    if (late_ns > 0) offset_ns_ -= std::min<uint64_t>(late_ns, most_ns);
    ends.erase(steps - kRememberedSteps);
  }

  int64_t offset_ns() const { return static_cast<int64_t>(offset_ns_); }

 private:
  uint64_t offset_ns_;  // wraps around
  int64_t now_ns_ = INT64_MIN;
  absl::flat_hash_map<uint32_t, uint64_t> steps_by_process_;
  uint64_t steps_ = 0;
};

int64_t ClockOffset(const TraceHead& first, const TraceHead& other) {
  const bool by_step = first.first_step_ns && other.first_step_ns;
  return static_cast<int64_t>(by_step ? *first.first_step_ns - *other.first_step_ns
                                      : first.start_ns - other.start_ns);
}

struct Host {
  TraceReader reader;
  HostClock clock;
  pb::Record* next = nullptr;
};

void Merge(std::deque<Host>& hosts, absl::FunctionRef<void(const pb::Record&)> take) {
  using Turn = std::pair<int64_t, uint32_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  const auto queue = [&](uint32_t number) {
    Host& host = hosts[number];
    host.next = host.reader.Next();
    if (host.next != nullptr)
      turns.emplace(host.next->has_run() ? INT64_MIN : host.clock.Advance(*host.next), number);
  };
  for (uint32_t number = 0; number < hosts.size(); ++number) queue(number);

  Renumbering renumbering;
  HostClock::StepEnds step_ends;
  uint32_t leader = 0;  // the first host that has records left: only its checkups count
  while (!turns.empty()) {
    const uint32_t number = turns.top().second;
    turns.pop();
    Host& host = hosts[number];
    pb::Record& record = *host.next;
    while (hosts[leader].next == nullptr) ++leader;
    if (record.has_step() && !record.step().unfinished()) host.clock.AddStep(record, step_ends);
    if (record.has_process_info()) record.mutable_process_info()->set_clock_offset_ns(host.clock.offset_ns());
    if (renumbering.Rewrite(number, record) && (!record.has_checkup() || number == leader)) take(record);
    queue(number);
  }
}

}  // namespace

std::vector<fs::path> FindJobTraces(const fs::path& trace) {
  std::error_code error;
  const fs::path path = fs::canonical(trace, error);
  if (error || !fs::is_regular_file(path, error)) return {trace};
  std::optional<TraceHead> own = ReadTraceHead(path, HeadDepth::kRun);
  if (own && !own->run.job_id().empty()) own = ReadTraceHead(path, HeadDepth::kFirstStep);
  if (!own || own->ranks.empty() || own->ranks.size() == own->world_size) return {trace};

  const std::vector<Series> all = RunsWithSameJobId(*own);
  std::vector<const TraceHead*> heads = ChooseHosts(*own, all);
  std::ranges::sort(heads, {}, [](const TraceHead* head) { return *head->ranks.begin(); });
  std::vector<fs::path> traces;
  traces.reserve(heads.size());
  for (const TraceHead* head : heads) traces.push_back(head->path == path ? trace : head->path);
  return traces;
}

absl::StatusOr<std::vector<std::string>> ReadJobTraces(std::span<const fs::path> traces,
                                                       absl::FunctionRef<void(const pb::Record&)> take,
                                                       const ProgressSink& progress) {
  std::deque<Host> hosts;
  double size = 0;
  for (const fs::path& path : traces) {
    if (absl::Status status = hosts.emplace_back().reader.Open(path); !status.ok()) return status;
    std::error_code error;
    const uint64_t bytes = fs::file_size(path, error);
    size += error ? 0 : bytes;
  }
  uint64_t records = 0;
  const auto take_and_report = [&](const pb::Record& record) {
    take(record);
    if (++records % kRecordsBetweenReports != 0 || !progress) return;
    double read = 0;
    for (const Host& host : hosts) read += host.reader.bytes_read();
    progress(std::min(Share(read, size), 1.0));
  };

  if (hosts.size() == 1) {
    while (const pb::Record* record = hosts[0].reader.Next()) take_and_report(*record);
  } else {
    std::optional<TraceHead> first;
    for (size_t number = 0; number < hosts.size(); ++number) {
      const TraceHead head = ReadTraceHead(traces[number], HeadDepth::kFirstStep).value_or(TraceHead());
      if (!first) first = head;
      hosts[number].clock = HostClock(ClockOffset(*first, head));
    }
    Merge(hosts, take_and_report);
  }

  std::vector<std::string> shortfalls;
  for (size_t number = 0; number < hosts.size(); ++number) {
    const std::string shortfall = hosts[number].reader.Shortfall();
    const std::string where = hosts.size() > 1 ? traces[number].parent_path().filename().string() + ": " : "";
    if (!shortfall.empty()) shortfalls.push_back(where + shortfall);
  }
  return shortfalls;
}

}  // namespace stallwatch
