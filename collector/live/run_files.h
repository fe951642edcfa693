// All of the collector's calls on the run's folder. They are made on a thread of their own, and while that is
// held up the trace waits in memory.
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
  // Begins to make the run's folder. Until then nothing is on disk.
  void Open(const pb::Record& run);
  // Begins to write what is held, unless the last write has yet to end.
  void Save();
  // Also waits for that, but not for a file system that has already taken `patience_ns`.
  void SaveAndWait(uint64_t patience_ns);

  // Whether `stallwatch stacks` was found waiting, at a save since the last call.
  bool TakeStacksRequest();
  void AnswerStacksRequest(std::string text);

  // A line for stderr, given once, if the folder of runs has grown large. Otherwise "".
  std::string TakeSizeNotice();

  // Absolute. Empty until it has been made, and if that failed.
  const std::filesystem::path& folder() const { return folder_; }
  // Why the trace is not kept, or no longer.
  const absl::Status& status() const { return status_; }
  // How long the file system has been holding up a call.
  uint64_t BlockedNs() const { return thread_.BusyNs(); }

 private:
  // The background thread has this to itself while it is busy.
  struct Disk;

  void Collect();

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
