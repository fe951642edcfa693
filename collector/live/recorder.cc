#include "collector/live/recorder.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <ctime>

#include "collector/base/record_secrets.h"
#include "collector/base/record_sink.h"
#include "collector/live/observe/proc.h"
#include "collector/trace/run_folder.h"

namespace stallwatch {
namespace {

// The trace is saved this often. A record may wait one tick to be read and one to be saved, so a job that is
// killed with its collector loses under half a second.
constexpr uint64_t kSaveInterval = 250 * kMillisecond;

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
  MaskSecrets(record);
  return record;
}

// Returns an id that is the same on every host of a job, made from the variables of torchrun, Slurm or an MPI
// launcher. The id is "" if they show no sign of other hosts.
std::string JobId(int rank_pid) {
  const auto variable = [&](const char* name) { return EnvironmentVariable(rank_pid, name); };
  if (variable("WORLD_SIZE") == "1") return "";
  if (!variable("MASTER_ADDR").empty() && variable("WORLD_SIZE") != variable("LOCAL_WORLD_SIZE")) {
    std::string id = absl::StrCat(variable("MASTER_ADDR"), ":", variable("MASTER_PORT"), "/",
                                  variable("TORCHELASTIC_RUN_ID"));
    if (!variable("SLURM_JOB_ID").empty()) absl::StrAppend(&id, "/", variable("SLURM_JOB_ID"));
    return id;
  }
  if (!variable("SLURM_STEP_ID").empty() && variable("SLURM_NTASKS") != "1") {
    return absl::StrCat("slurm/", variable("SLURM_JOB_ID"), ".", variable("SLURM_STEP_ID"));
  }
  return variable("PMIX_NAMESPACE");
}

}  // namespace

Recorder::Recorder(const Settings& settings, std::function<pb::Chunk()> drafts)
    : settings_(settings), drafts_(std::move(drafts)), run_(DescribeRun(settings)), files_(settings) {}

void Recorder::Add(const pb::Record& record) {
  if (!record.has_run()) files_.Add(record);
}

const pb::Record& Recorder::RunRecord(int rank_pid) {
  if (run_.run().job_id().empty())
    run_.mutable_run()->set_job_id(settings_.job.empty() ? JobId(rank_pid) : settings_.job);
  return run_;
}

void Recorder::Open(int rank_pid) {
  has_opened_ = true;
  files_.Open(RunRecord(rank_pid));
}

void Recorder::SaveIfDue() {
  if (NowNs() < next_save_ns_) return;
  next_save_ns_ = NowNs() + kSaveInterval;
  files_.SetDrafts(drafts_());
  files_.Save();
}

void Recorder::SaveAndWait(uint64_t timeout_ns) {
  files_.SetDrafts(drafts_());
  files_.SaveAndWait(timeout_ns);
}

}  // namespace stallwatch
