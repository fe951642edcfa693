// The framing that the lasting stream and the segments share: a header, then checksummed zstd frames.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "collector/base/file.h"
#include "proto/records.pb.h"

namespace stallwatch {

class ChunkFileWriter {
 public:
  // The file must be new. It stays locked while it is open, which tells a running job's trace from an old
  // one.
  absl::Status Create(const std::filesystem::path& path);
  // Takes a serialised pb::Chunk.
  absl::Status Write(std::string_view chunk);

  bool is_open() const { return static_cast<bool>(file_); }
  uint64_t size() const { return size_; }

 private:
  absl::Status Append(std::string_view bytes);

  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
};

// Whether a ChunkFileWriter has the file open.
bool IsBeingWritten(const std::filesystem::path& path);

class ChunkFileReader {
 public:
  enum class Result { kChunk, kEnd, kCutOff, kDamaged };

  absl::Status Open(const std::filesystem::path& path);
  Result Read(pb::Chunk& chunk);
  // Goes back to `offset`, to try again on a file that has grown.
  void Rewind();

  // The end of the last whole chunk.
  uint64_t offset() const { return offset_; }

 private:
  std::ifstream file_;
  uint64_t offset_ = 0;
  std::string frame_;
  std::string content_;
};

}  // namespace stallwatch
