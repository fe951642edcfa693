#include "collector/live/recorder.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <ctime>

#include "collector/ingest/record_sink.h"
#include "collector/observe/proc.h"
#include "collector/trace/run_folder.h"

namespace stallwatch {
namespace {

constexpr uint64_t kSaveInterval = 2 * kSecond;

pb::Record DescribeRun(const Settings& settings) {
  pb::Record record = NewRecord(0, NowNs());
  pb::Run& run = *record.mutable_run();
  std::error_code unknown;
  run.set_stallwatch_version(STALLWATCH_VERSION);
  run.set_host(HostName());
  run.set_unix_time_s(std::time(nullptr));
  run.set_working_folder(std::filesystem::current_path(unknown).string());
  run.set_has_nvidia_hardware(HasNvidiaHardware());
  run.set_has_findings(true);
  *run.mutable_thresholds() = settings.thresholds.ToRecord();
  return record;
}

// The same on every host of a job.
std::string JobId(int rank_pid) {
  const auto variable = [&](const char* name) { return EnvironmentVariable(rank_pid, name); };
  if (!variable("MASTER_ADDR").empty() && variable("WORLD_SIZE") != variable("LOCAL_WORLD_SIZE")) {
    return absl::StrCat(variable("MASTER_ADDR"), ":", variable("MASTER_PORT"), "/",
                        variable("TORCHELASTIC_RUN_ID"));
  }
  if (!variable("SLURM_STEP_ID").empty() && variable("SLURM_NTASKS") != "1") {
    return absl::StrCat("slurm/", variable("SLURM_JOB_ID"), ".", variable("SLURM_STEP_ID"));
  }
  return variable("PMIX_NAMESPACE");
}

}  // namespace

Recorder::Recorder(const Settings& settings)
    : settings_(settings), run_(DescribeRun(settings)), writer_(settings.trace_mib) {
  analysis_.Add(run_);
}

void Recorder::Add(const pb::Record& record) {
  analysis_.Add(record);
  writer_.Add(record);
}

const pb::Record& Recorder::RunRecord(int rank_pid) {
  if (run_.run().job_id().empty())
    run_.mutable_run()->set_job_id(settings_.job.empty() ? JobId(rank_pid) : settings_.job);
  return run_;
}

absl::Status Recorder::Open(int rank_pid) {
  has_opened_ = true;
  writer_.AddFirst(RunRecord(rank_pid));
  const absl::StatusOr<std::filesystem::path> trace = CreateRunFolder(settings_.folder, run_.run());
  const absl::Status status = trace.ok() ? writer_.Open(*trace) : trace.status();
  if (!status.ok()) {
    writer_.Abandon();
    return status;
  }
  folder_ = trace->parent_path();
  if (settings_.folder_is_default) RemoveOldRuns(settings_.folder);
  return status;
}

void Recorder::AddChangedFindings() {
  absl::btree_map<uint32_t, std::string> before = std::exchange(written_findings_, {});
  pb::Record record = NewRecord(0, NowNs());
  for (const Finding& finding : analysis_.Findings()) {
    *record.mutable_finding() = finding.ToRecord();
    const std::string& bytes = written_findings_[finding.number] = record.finding().SerializeAsString();
    if (before[finding.number] != bytes) writer_.Add(record);
    before.erase(finding.number);
  }
  for (const auto& [number, bytes] : before) {
    record.mutable_finding()->Clear();
    record.mutable_finding()->set_number(number);
    record.mutable_finding()->set_withdrawn(true);
    writer_.Add(record);
  }
}

absl::Status Recorder::Save(bool now) {
  if (!has_opened_ || (!now && NowNs() < next_save_ns_)) return absl::OkStatus();
  next_save_ns_ = NowNs() + kSaveInterval;
  AddChangedFindings();
  return writer_.Flush();
}

}  // namespace stallwatch
