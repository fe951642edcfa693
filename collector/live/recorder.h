// Sends each record to the analysis and to the trace, and keeps the trace's findings up to date.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/status/status.h>

#include <filesystem>
#include <string>

#include "collector/common/settings.h"
#include "collector/detect/analysis.h"
#include "collector/trace/trace_writer.h"

namespace stallwatch {

class Recorder {
 public:
  explicit Recorder(const Settings& settings);

  void Add(const pb::Record& record);

  // The trace's first record. `rank_pid` is any rank's, for the job's name.
  const pb::Record& RunRecord(int rank_pid);
  // Makes the run's folder. Until then nothing is on disk.
  absl::Status Open(int rank_pid);
  // Writes what is held: at once if `now`, and otherwise every few seconds.
  absl::Status Save(bool now);

  bool has_opened() const { return has_opened_; }
  // Empty until it is open, and if that failed.
  const std::filesystem::path& folder() const { return folder_; }
  Analysis& analysis() { return analysis_; }
  const Timeline& timeline() const { return analysis_.timeline(); }

 private:
  void AddChangedFindings();

  const Settings& settings_;
  pb::Record run_;
  Analysis analysis_;
  TraceWriter writer_;
  std::filesystem::path folder_;
  absl::btree_map<uint32_t, std::string> written_findings_;
  uint64_t next_save_ns_ = 0;
  bool has_opened_ = false;
};

}  // namespace stallwatch
