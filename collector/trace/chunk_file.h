// Writes and reads the framing that all of a trace's files share: a header, and then chunks of records, each
// a size and a checksummed zstd frame.
//
// A collector can be killed in the middle of a write, and a file can be damaged in a copy. Each chunk
// therefore stands alone, so that a reader keeps everything up to the last whole one. The reader trusts no
// size in the file until it has checked it against a limit.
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
  // Creates the file, which must not exist. The file stays locked while it is open, which tells a running
  // job's trace from a finished one.
  absl::Status Create(const std::filesystem::path& path);
  // Compresses and appends a serialised pb::Chunk.
  absl::Status Write(std::string_view chunk);

  bool is_open() const { return static_cast<bool>(file_); }
  uint64_t size() const { return size_; }

 private:
  absl::Status Append(std::string_view bytes);

  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
};

// Returns whether a ChunkFileWriter has the file open. The answer is also yes if that cannot be found out.
bool IsBeingWritten(const std::filesystem::path& path);

class ChunkFileReader {
 public:
  enum class Result { kChunk, kEnd, kCutOff, kDamaged };

  absl::Status Open(const std::filesystem::path& path);
  Result Read(pb::Chunk& chunk);
  // Goes back to `offset`, to try again on a file that has grown.
  void Rewind();

  // Returns the position in the file at which the last whole chunk ends.
  uint64_t offset() const { return offset_; }

 private:
  std::ifstream file_;
  uint64_t offset_ = 0;
  std::string frame_;
  std::string content_;
};

}  // namespace stallwatch
