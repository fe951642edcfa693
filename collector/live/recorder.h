// Sends each record to the analysis and to the trace, and keeps the trace's findings up to date.
#pragma once

#include <absl/container/btree_map.h>

#include <filesystem>
#include <string>

#include "collector/base/settings.h"
#include "collector/diagnose/analysis.h"
#include "collector/live/run_files.h"

namespace stallwatch {

class Recorder {
 public:
  explicit Recorder(const Settings& settings);

  void Add(const pb::Record& record);

  // The trace's first record. `rank_pid` is any rank's, for the job's name.
  const pb::Record& RunRecord(int rank_pid);
  // Makes the run's folder. Until then nothing is on disk.
  void Open(int rank_pid);
  // After a checkup.
  void AddChangedFindings();
  // At every tick. Writes what is held a few times a second.
  void SaveNowAndThen();

  bool has_opened() const { return has_opened_; }
  // Empty until it is open, and if that failed.
  const std::filesystem::path& folder() const { return files_.folder(); }
  RunFiles& files() { return files_; }
  Analysis& analysis() { return analysis_; }
  const Timeline& timeline() const { return analysis_.timeline(); }

 private:
  const Settings& settings_;
  pb::Record run_;
  Analysis analysis_;
  RunFiles files_;
  absl::btree_map<uint32_t, std::string> written_findings_;
  uint64_t written_drops_ = 0;
  uint64_t next_save_ns_ = 0;
  bool has_opened_ = false;
};

}  // namespace stallwatch
