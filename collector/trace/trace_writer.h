// Writes a trace, and keeps its size under a cap however long the job runs.
//
// Records are of two kinds. Lasting records, such as steps, findings and the definitions of stacks, are never
// dropped, because a report or a later record needs them. Detail, such as samples and pulses, is most of the
// bytes, and nothing depends on it. At first both go into the main file, so a run of ordinary length is a
// single file. Once that has an eighth of the cap, the detail of each chunk goes into segments, of which the
// oldest are deleted. What remains is the detail of the run's start and of its end, where a hang or a death
// shows.
//
// Records are held in memory until Open, so that a program that never trains leaves no file. Open and Flush
// block if the file system does.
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

class TraceWriter {
 public:
  TraceWriter() = default;
  // The size cap is `mib_for_each_rank` times the number of ranks that the records have named.
  explicit TraceWriter(uint64_t mib_for_each_rank) : mib_for_each_rank_(mib_for_each_rank) {}

  void Add(const pb::Record& record);
  // Ends what is held with the chunk's `drafts`. Any record that is added later voids them.
  void SetDrafts(const pb::Chunk& drafts);
  // Puts a record ahead of all others. Call this only before Open.
  void AddFirst(const pb::Record& record);

  // Takes over what an unopened writer holds, so that one thread can add records while another writes.
  void TakeHeld(TraceWriter& other);

  absl::Status Open(const std::filesystem::path& path);

  // Writes what is held. After one error the writer discards everything and reports no more.
  absl::Status Flush();

  // Discards what is held and all that is added later, for when there is nowhere to write.
  void Abandon();

 private:
  // A chunk that has yet to be written: its serialised records, and the size and kind of each.
  struct HeldChunk {
    struct Element {
      uint32_t size;
      bool is_detail;
    };
    // Removes the detail and returns it as a serialised chunk. The lasting records stay.
    std::string TakeDetail();

    std::string records;
    std::vector<Element> elements;
    std::string drafts;  // They are serialised too, and count as detail.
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
  // The sizes of the closed segments that still exist, oldest first. The last is that of `segment_number_` -
  // 1.
  std::deque<uint64_t> closed_segment_sizes_;
  uint64_t chunks_ = 0;
  bool abandoned_ = false;
};

}  // namespace stallwatch
