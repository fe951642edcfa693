#pragma once

#include <absl/status/status.h>

#include <deque>
#include <filesystem>
#include <string>

#include "collector/common/file.h"
#include "proto/records.pb.h"

namespace stallwatch {

// Holds records in memory until Open, so that a program that never trains leaves no file.
class TraceWriter {
 public:
  void Add(const pb::Record& record);

  absl::Status Open(const std::filesystem::path& path);

  // Writes what is held. After one error the writer discards everything and reports no more.
  absl::Status Flush();

  // For when there is nowhere to write.
  void Abandon();

 private:
  struct HeldChunk {
    std::string lasting;  // records that later ones depend on
    std::string all;
  };

  void DropOldDetail();
  bool WriteChunk(const std::string& records);

  std::deque<HeldChunk> held_;
  Descriptor file_;
  std::filesystem::path path_;
  bool abandoned_ = false;
};

}  // namespace stallwatch
