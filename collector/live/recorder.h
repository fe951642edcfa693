// Describes the run, and keeps its trace: in memory until the job turns out to train, and then on disk.
#pragma once

#include <filesystem>

#include "collector/base/settings.h"
#include "collector/live/run_files.h"

namespace stallwatch {

class Recorder {
 public:
  explicit Recorder(const Settings& settings);

  // The Run record is left out, since Open writes it with the job's name, which is not known at first.
  void Add(const pb::Record& record);

  // Returns the trace's first record. `rank_pid` is any rank's, whose variables may give the job's name.
  const pb::Record& RunRecord(int rank_pid);
  // Makes the run's folder. Until then nothing is on disk.
  void Open(int rank_pid);
  // Call this at every tick. It writes what is held a few times a second.
  void SaveNowAndThen();

  const pb::Record& run() const { return run_; }
  bool has_opened() const { return has_opened_; }
  // The folder is empty until it has been made, and stays so if that failed.
  const std::filesystem::path& folder() const { return files_.folder(); }
  RunFiles& files() { return files_; }

 private:
  const Settings& settings_;
  pb::Record run_;
  RunFiles files_;
  uint64_t next_save_ns_ = 0;
  bool has_opened_ = false;
};

}  // namespace stallwatch
