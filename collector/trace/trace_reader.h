#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <google/protobuf/arena.h>

#include <filesystem>
#include <string>
#include <vector>

#include "collector/base/record_secrets.h"
#include "collector/trace/chunk_file.h"
#include "proto/records.pb.h"

namespace stallwatch {

// One host's records, lasting and detailed, in the order in which they were written. Secrets in them are
// masked, since the trace may have been written without masking.
class TraceReader {
 public:
  TraceReader();

  // A file with no whole chunk is an error.
  absl::Status Open(const std::filesystem::path& path);

  // Null after the last whole chunk. Valid, and the caller's to change, until the next call.
  pb::Record* Next();

  // After a null from Next: goes on with what a running job has written since.
  void Resume();

  // What was not there to be read, or "".
  std::string Shortfall() const;
  // Of the lasting stream.
  uint64_t bytes_read() const { return lasting_.offset(); }

 private:
  bool ReadChunk();
  pb::Chunk* ReadDetail(const pb::Chunk& lasting);

  std::filesystem::path path_;
  ChunkFileReader lasting_;
  ChunkFileReader segment_;
  uint32_t segment_number_ = 0;
  bool segment_is_readable_ = false;
  bool lacks_detail_ = false;
  absl::Status segment_problem_;  // the first reason why a segment that exists could not be opened
  ChunkFileReader::Result result_ = ChunkFileReader::Result::kChunk;
  std::vector<char> arena_block_;  // reused, where a new one for each chunk would be faulted in again
  google::protobuf::Arena arena_;
  std::vector<pb::Record*> records_;
  size_t next_ = 0;
  TraceMasker masker_;
};

// Hands over every record up to the last whole chunk. Returns what kept it from reading more, or "" if
// nothing did. A file with no whole chunk is an error.
absl::StatusOr<std::string> ReadTrace(const std::filesystem::path& path,
                                      absl::FunctionRef<void(const pb::Record&)> take);

}  // namespace stallwatch
