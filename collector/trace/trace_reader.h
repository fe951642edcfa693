// Reads one host's trace, and gives its records in the order in which they were written.
//
// A long run keeps its detail in segments beside the main file (see trace_writer.h), and the reader weaves
// the two together again, chunk by chunk. Any part may be missing: the job may have been killed or may still
// run, old segments are deleted, and a copy may be incomplete. The reader gives what there is, and says what
// is not there. It also masks secrets, since the trace may have been written without masking.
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

class TraceReader {
 public:
  TraceReader();
  // Leaves out the drafts at the end of the file. A reader that will Resume gets their final form later.
  void SkipDrafts() { skips_drafts_ = true; }

  // A file with no whole chunk is an error.
  absl::Status Open(const std::filesystem::path& path);

  // Returns null after the last whole chunk. The record is valid, and the caller may change it, until the
  // next call.
  pb::Record* Next();

  // After Next has returned null, lets it go on with what a running job has written since.
  void Resume();

  // Returns a sentence on the parts of the trace that could not be read, or "" if there were none so far.
  std::string MissingDataWarning() const;
  // Returns how much of the main file has been read. Segments are not counted.
  uint64_t bytes_read() const { return lasting_.offset(); }

 private:
  bool ReadChunk();
  pb::Record* NextDraft();
  void OpenSegment(uint32_t number);
  // Returns the detail that belongs to a chunk of the main file, or null if it has none or that is lost.
  pb::Chunk* ReadDetail(const pb::Chunk& lasting);

  std::filesystem::path path_;
  ChunkFileReader lasting_;
  ChunkFileReader segment_;
  uint32_t segment_number_ = 0;
  bool segment_is_readable_ = false;
  bool lacks_detail_ = false;
  absl::Status segment_problem_;  // the first reason why a segment that exists could not be opened
  ChunkFileReader::Result result_ = ChunkFileReader::Result::kChunk;
  // The arena's first block is reused, since a new one for each chunk would have its pages faulted in again.
  std::vector<char> arena_block_;
  google::protobuf::Arena arena_;
  std::vector<pb::Record*> records_;
  size_t next_ = 0;
  // The drafts of the latest whole chunk are kept outside the arena, since they outlive a failed read.
  google::protobuf::RepeatedPtrField<pb::Record> drafts_;
  int next_draft_ = 0;
  bool skips_drafts_ = false;
  TraceMasker masker_;
};

// Passes every record up to the last whole chunk to `take`, and returns the reader's MissingDataWarning. A
// file with no whole chunk is an error.
absl::StatusOr<std::string> ReadTrace(const std::filesystem::path& path,
                                      absl::FunctionRef<void(const pb::Record&)> take);

}  // namespace stallwatch
