// Reads lines of the job's source files, and gives up on a file system that does not answer.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>

#include "collector/base/background_thread.h"
#include "proto/records.pb.h"

namespace stallwatch {

class SourceLines {
 public:
  // Sets the frame's `source` and its loops if it can. `pid` resolves relative paths.
  void AddTo(pb::Frame& frame, int pid);

 private:
  // Null if the file could not be read in time.
  const std::string* TextOf(const std::string& file, int pid);

  BackgroundThread reader_;
  absl::flat_hash_map<std::string, std::string> texts_;
  size_t cached_bytes_ = 0;
};

}  // namespace stallwatch
