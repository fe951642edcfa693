// Writes a trace: one lasting stream and, once that has its share of the size cap, segments of detail, of
// which the oldest give way. So a run of ordinary length is a single file.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/status/status.h>

#include <cstdint>
#include <deque>
#include <filesystem>
#include <string>
#include <vector>

#include "collector/base/settings.h"
#include "collector/trace/chunk_file.h"
#include "proto/records.pb.h"

namespace stallwatch {

// Holds records in memory until Open, so that a program that never trains leaves no file.
class TraceWriter {
 public:
  TraceWriter() = default;
  // The ranks are counted from the records.
  explicit TraceWriter(uint64_t mib_for_each_rank) : mib_for_each_rank_(mib_for_each_rank) {}

  void Add(const pb::Record& record);
  // Before Open: puts a record ahead of all others.
  void AddFirst(const pb::Record& record);

  // Takes over what an unopened writer holds, so that one thread can add records while another writes.
  void TakeHeld(TraceWriter& other);

  absl::Status Open(const std::filesystem::path& path);

  // Writes what is held. After one error the writer discards everything and reports no more.
  absl::Status Flush();

  // For when there is nowhere to write.
  void Abandon();

 private:
  struct HeldChunk {
    struct Element {
      uint32_t size;
      bool is_detail;
    };
    // Leaves the lasting records, and returns the others as a chunk.
    std::string TakeDetail();

    std::string records;
    std::vector<Element> elements;
  };

  void DropOldHeldDetail();
  absl::Status WriteChunk(HeldChunk& held);
  absl::Status WriteDetail(const std::string& chunk);
  void RemoveOldSegments();
  uint64_t Cap() const;

  uint64_t mib_for_each_rank_ = Settings().trace_mib;
  absl::flat_hash_set<uint32_t> ranks_;
  std::deque<HeldChunk> held_;
  std::filesystem::path path_;
  ChunkFileWriter lasting_;
  ChunkFileWriter segment_;
  uint32_t segment_number_ = 0;
  std::deque<uint64_t> closed_segment_sizes_;  // of those just before `segment_number_`
  uint64_t chunks_ = 0;
  bool abandoned_ = false;
};

}  // namespace stallwatch
