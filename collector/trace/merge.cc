#include "collector/trace/merge.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>
#include <queue>

#include "collector/base/phases.h"
#include "collector/trace/renumbering.h"
#include "collector/trace/trace_head.h"
#include "collector/trace/trace_reader.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// Clocks drift apart by less than one part in this many. A larger difference means that a rank is really
// late.
constexpr int64_t kMaxDriftDivisor = 1000;
constexpr uint64_t kRememberedSteps = 4096;
constexpr uint64_t kRecordsBetweenReports = 4096;

// Puts a host's times on the job's clock, on which all hosts end a step at about the same time.
class HostClock {
 public:
  using StepEnds = absl::flat_hash_map<uint64_t, int64_t>;

  explicit HostClock(int64_t offset_ns = 0) : offset_ns_(offset_ns) {}

  // Returns the record's time on the job's clock. The result never decreases, so that a host's records keep
  // their order.
  int64_t Advance(const pb::Record& record) {
    if (record.time_ns() != 0)
      now_ns_ = std::max(now_ns_, static_cast<int64_t>(record.time_ns() + offset_ns_));
    return now_ns_;
  }

  // Corrects the offset for drift when the host's leading rank ends a step. `ends` is shared by all hosts,
  // and holds the time at which each recent step was first ended by any of them.
  void AddStep(const pb::Record& record, StepEnds& ends) {
    uint64_t& steps = steps_by_process_[record.process()];
    ++steps;
    if (steps <= steps_) return;
    steps_ = steps;
    const uint64_t end_ns = record.time_ns() + offset_ns_;
    const uint64_t first_end_ns = ends.try_emplace(steps, end_ns).first->second;
    const uint64_t max_correction_ns = Total(ToPhaseTimes(record.step().phase_ns())) / kMaxDriftDivisor;
    const auto late_ns = static_cast<int64_t>(end_ns - first_end_ns);
    if (late_ns > 0) offset_ns_ -= std::min<uint64_t>(late_ns, max_correction_ns);
    ends.erase(steps - kRememberedSteps);
  }

  int64_t offset_ns() const { return static_cast<int64_t>(offset_ns_); }

 private:
  uint64_t offset_ns_;  // unsigned, so that the times in a damaged trace wrap and cannot overflow
  int64_t now_ns_ = INT64_MIN;
  absl::flat_hash_map<uint32_t, uint64_t> steps_by_process_;
  uint64_t steps_ = 0;
};

// Returns what must be added to the times of `other` to line them up with those of `first`.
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

// Merges the hosts' streams through a heap that holds the next record of each, as its time and its host's
// number.
void Merge(std::deque<Host>& hosts, absl::FunctionRef<void(const pb::Record&)> take) {
  using Entry = std::pair<int64_t, uint32_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> earliest;
  const auto queue = [&](uint32_t number) {
    Host& host = hosts[number];
    host.next = host.reader.Next();
    if (host.next == nullptr) return;
    // A Run record must come before all others.
    int64_t time_ns = INT64_MIN;
    if (!host.next->has_run()) time_ns = host.clock.Advance(*host.next);
    earliest.emplace(time_ns, number);
  };
  for (uint32_t number = 0; number < hosts.size(); ++number) queue(number);

  Renumbering renumbering;
  HostClock::StepEnds step_ends;
  // Every host wrote checkups, and each one makes the detectors run. Only those of the leader are kept, which
  // is the first host that has records left.
  uint32_t leader = 0;
  while (!earliest.empty()) {
    const uint32_t number = earliest.top().second;
    earliest.pop();
    Host& host = hosts[number];
    pb::Record& record = *host.next;
    while (hosts[leader].next == nullptr) ++leader;
    if (record.has_step() && !record.step().unfinished()) host.clock.AddStep(record, step_ends);
    if (record.has_process_info()) record.mutable_process_info()->set_clock_offset_ns(host.clock.offset_ns());
    const bool is_needed = renumbering.Rewrite(number, record);
    if (is_needed && (!record.has_checkup() || number == leader)) take(record);
    queue(number);
  }
}

}  // namespace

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
    ++records;
    if (records % kRecordsBetweenReports != 0 || !progress) return;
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

  std::vector<std::string> warnings;
  for (size_t number = 0; number < hosts.size(); ++number) {
    const std::string warning = hosts[number].reader.MissingDataWarning();
    const std::string where = hosts.size() > 1 ? traces[number].parent_path().filename().string() + ": " : "";
    if (!warning.empty()) warnings.push_back(where + warning);
  }
  return warnings;
}

}  // namespace stallwatch
