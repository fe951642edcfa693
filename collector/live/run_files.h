// Makes all of the collector's calls on the run's folder, on a thread of their own.
//
// The job and its collector usually share a file system. When that hangs, the collector must go on, since the
// hang is what it has to report. Records are therefore added to a writer that only holds them in memory, and
// are handed to the thread's own writer whenever the thread is idle. There is no lock: the loop touches the
// thread's state only while the thread has no task.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "collector/base/background_thread.h"
#include "collector/base/settings.h"
#include "collector/trace/trace_writer.h"

namespace stallwatch {

class RunFiles {
 public:
  explicit RunFiles(const Settings& settings);

  void Add(const pb::Record& record) { held_.Add(record); }
  void SetDrafts(const pb::Chunk& drafts) { held_.SetDrafts(drafts); }
  // Begins to make the run's folder. Until then nothing is on disk.
  void Open(const pb::Record& run);
  // Begins to write what is held, unless the last write has yet to end.
  void Save();
  // Saves, and waits for the write to end. Gives up once the file system has held up a call for `timeout_ns`.
  void SaveAndWait(uint64_t timeout_ns);

  // Returns whether a save since the last call found a request from `stallwatch stacks`.
  bool TakeStacksRequest();
  void AnswerStacksRequest(std::string text);

  // Returns a line for stderr, once, if the folder of runs has grown large, and otherwise "".
  std::string TakeSizeNotice();

  // Returns the absolute path of the run's folder. The path is empty until the folder has been made, and if
  // that failed.
  const std::filesystem::path& folder() const { return folder_; }
  // Returns the error that has kept the trace from being written, or OK.
  const absl::Status& status() const { return status_; }
  // Returns for how long the file system has been holding up a call.
  uint64_t BlockedNs() const { return thread_.BusyNs(); }

 private:
  // The background thread has the Disk to itself while it is busy.
  struct Disk;

  void CopyResults();

  std::filesystem::path runs_;
  TraceWriter held_;
  std::shared_ptr<Disk> disk_;
  BackgroundThread thread_;
  // Measuring thousands of runs on a network file system takes seconds, for which the trace must not wait.
  BackgroundThread measuring_thread_;
  std::shared_ptr<std::string> size_notice_ = std::make_shared<std::string>();
  std::filesystem::path folder_;
  absl::Status status_;
  bool is_open_ = false;
  bool has_stacks_request_ = false;
};

}  // namespace stallwatch
