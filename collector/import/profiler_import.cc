#include "collector/import/profiler_import.h"

#include <absl/container/btree_map.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <charconv>

#include "collector/base/phases.h"
#include "collector/base/record_secrets.h"
#include "collector/import/merged_ranks.h"
#include "collector/import/rank_records.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// Most traces are shorter than this, and so are judged once, as a whole.
constexpr uint64_t kCheckupIntervalNs = 2 * kSecond;

// Only one file's events are in memory at a time. An ImportedRank is what stays of a file.
struct ImportedRank {
  std::string file;
  pb::Process info;
  uint64_t unix_start_ns = 0;
  bool is_nccl = false;
  std::vector<pb::GpuDevice> devices;
  std::vector<std::string> steps;
};

// Finds the rank in a name such as rank3.json, rank-3.json or worker3.1623143089861.pt.trace.json.
std::optional<uint32_t> RankInName(std::string_view name) {
  for (const std::string_view word : {"rank", "worker"}) {
    const size_t found = name.find(word);
    if (found == std::string_view::npos) continue;
    std::string_view rest = name.substr(found + word.size());
    if (rest.starts_with('-') || rest.starts_with('_')) rest.remove_prefix(1);
    uint32_t rank = 0;
    if (std::from_chars(rest.data(), rest.data() + rest.size(), rank).ec == std::errc()) return rank;
  }
  return std::nullopt;
}

class Importer {
 public:
  Importer(absl::FunctionRef<void(const pb::Record&)> take, const ReadOptions& options)
      : take_(take), options_(options), definitions_([take](const pb::Record& record) { take(record); }) {}

  absl::Status AddFile(const fs::path& path, const ProgressSink& progress);
  void WriteRanks();

  bool has_ranks() const { return !ranks_.empty(); }
  std::vector<std::string> read_problems;

 private:
  void WriteRun(const ProfilerEvents& events);
  void AddRank(const fs::path& path, const ProfilerEvents& events);
  void WriteProcess(uint32_t process, const ImportedRank& rank);
  uint32_t RankOf(const ProfilerEvents& events, const std::string& file) const;

  absl::FunctionRef<void(const pb::Record&)> take_;
  const ReadOptions& options_;
  Definitions definitions_;
  absl::btree_map<uint32_t, ImportedRank> ranks_;
};

void Importer::WriteRun(const ProfilerEvents& events) {
  pb::Record record = NewRecord(0, ProfilerEvents::kStartNs);
  record.mutable_run()->set_stallwatch_version(STALLWATCH_VERSION);
  pb::Source& source = *record.mutable_run()->mutable_source();
  source.set_name("the PyTorch profiler");
  source.set_sees_every_operator(true);
  record.mutable_run()->set_host(events.host);
  record.mutable_run()->set_unix_time_s(static_cast<int64_t>(events.unix_start_ns / kSecond));
  take_(record);
  const auto say = [&](const char* what) {
    record.mutable_blind_spot()->set_what(what);
    take_(record);
  };
  say("a profiler trace shows no hangs, losses, CPU contention or loader workers; profiling slows the host");
  if (!events.python_calls.empty()) {
    say("the profiler gives the line where a function is defined, not the line that it was running");
  } else if (std::ranges::all_of(events.operators,
                                 [](const HostEvent& event) { return event.call_stack == 0; })) {
    say("the trace has no Python stacks, so findings name no line; profile with `with_stack=True`");
  }
  if (events.operators.empty())
    say("the trace has no operators, so no phases; profile with ProfilerActivity.CPU too");
}

uint32_t Importer::RankOf(const ProfilerEvents& events, const std::string& file) const {
  if (const std::optional<uint32_t> rank = events.rank ? events.rank : RankInName(file)) return *rank;
  for (const auto& [number, rank] : ranks_) {
    if (rank.info.pid() == events.pid && rank.info.host() == events.host) return number;
  }
  return ranks_.empty() ? 0 : ranks_.rbegin()->first + 1;
}

absl::Status Importer::AddFile(const fs::path& path, const ProgressSink& progress) {
  absl::StatusOr<ProfilerEvents> events = ParseProfilerTrace(path, progress);
  if (!events.ok()) return events.status();
  if (ranks_.empty()) WriteRun(*events);
  for (const ProfilerEvents& of_rank : SplitMergedRanks(*std::move(events))) AddRank(path, of_rank);
  return absl::OkStatus();
}

void Importer::AddRank(const fs::path& path, const ProfilerEvents& events) {
  ImportedRank rank{.file = path.filename(),
                    .unix_start_ns = events.unix_start_ns,
                    .is_nccl = events.backend.find("nccl") != std::string::npos,
                    .devices = events.devices,
                    .steps = RecordsByStep(events, definitions_, options_.with_detail)};
  for (const std::string& problem : events.read_problems) read_problems.push_back(rank.file + " " + problem);
  rank.info.set_rank(RankOf(events, rank.file));
  rank.info.set_pid(events.pid);
  rank.info.set_host(events.host);
  rank.info.set_world_size(events.world_size);

  ImportedRank& kept = ranks_[rank.info.rank()];
  if (rank.unix_start_ns >= kept.unix_start_ns) std::swap(kept, rank);
  if (!rank.file.empty()) {
    read_problems.push_back(
        absl::StrFormat("%s is left out, since %s is a later trace of rank %d; name it to see it", rank.file,
                        kept.file, kept.info.rank()));
  }
}

void Importer::WriteProcess(uint32_t process, const ImportedRank& rank) {
  pb::Record record = NewRecord(process, ProfilerEvents::kStartNs);
  *record.mutable_process_info() = rank.info;
  record.mutable_process_info()->set_clock_offset_ns(
      static_cast<int64_t>(rank.unix_start_ns - ranks_.begin()->second.unix_start_ns));
  take_(record);
  for (const pb::GpuDevice& device : rank.devices) {
    *record.mutable_gpu_device() = device;
    take_(record);
  }
  if (rank.info.world_size() < 2) return;
  pb::Group& world = *record.mutable_group();
  world.set_id(1);
  world.set_size(rank.info.world_size());
  world.set_position(rank.info.rank());
  world.set_is_nccl(rank.is_nccl);
  take_(record);
}

// The ranks take turns, a step at a time, so that the detectors see them advance together.
void Importer::WriteRanks() {
  size_t max_steps = 0;
  uint32_t process = 0;
  for (const auto& [number, rank] : ranks_) {
    ++process;
    WriteProcess(process, rank);
    max_steps = std::max(max_steps, rank.steps.size());
  }
  pb::Chunk chunk;
  pb::Record checkup = NewRecord(0, ProfilerEvents::kStartNs);
  uint64_t checked_ns = checkup.time_ns();
  for (size_t step = 0; step < max_steps; ++step) {
    process = 0;
    for (const auto& [number, rank] : ranks_) {
      ++process;
      if (step >= rank.steps.size() || !chunk.ParseFromString(rank.steps[step])) continue;
      for (pb::Record& record : *chunk.mutable_records()) {
        record.set_process(process);
        if (record.has_step()) checkup.set_time_ns(std::max(checkup.time_ns(), record.time_ns()));
        take_(record);
      }
    }
    checkup.mutable_checkup()->set_conclusive(step + 1 == max_steps);
    if (!checkup.checkup().conclusive() && checkup.time_ns() < checked_ns + kCheckupIntervalNs) continue;
    checked_ns = checkup.time_ns();
    take_(checkup);
  }
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ImportProfilerTraces(std::span<const fs::path> files,
                                                              absl::FunctionRef<void(const pb::Record&)> take,
                                                              const ReadOptions& options) {
  pb::Record copy;
  const auto take_masked = [&](const pb::Record& record) { take(WithoutSecrets(record, copy)); };
  Importer importer(take_masked, options);
  absl::Status first_error;
  for (size_t index = 0; index < files.size(); ++index) {
    const absl::Status status = importer.AddFile(files[index], [&](double share) {
      if (options.progress) options.progress((index + share) / files.size());
    });
    first_error.Update(status);
    if (!status.ok()) importer.read_problems.push_back(std::string(status.message()) + "; it is left out");
  }
  if (!importer.has_ranks() && !first_error.ok()) return first_error;
  importer.WriteRanks();
  return std::move(importer.read_problems);
}

}  // namespace stallwatch
