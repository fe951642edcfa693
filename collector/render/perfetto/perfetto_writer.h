// Writes Perfetto's protobuf format of tracks and events, as a stream.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stallwatch {

class PerfettoWriter {
 public:
  using Details = std::vector<std::pair<std::string_view, std::string>>;

  explicit PerfettoWriter(std::ostream& out) : out_(out) {}

  // In Perfetto a process is a group of tracks. Name it before anything is put in it.
  void NameProcess(uint32_t process, const std::string& name);
  // Slices may overlap, and come in any order.
  void Slice(uint32_t process, const std::string& track, uint64_t start_ns, uint64_t end_ns,
             const std::string& name, const Details& details = {});
  void Counter(uint32_t process, const std::string& track, uint64_t time_ns, uint64_t value);

 private:
  // The slices on one of Perfetto's tracks must nest. Overlapping slices therefore go to several tracks of
  // one name, called lanes here, which Perfetto shows as one.
  struct Lane {
    uint64_t uuid;
    uint64_t free_from_ns;
  };

  uint64_t NewTrack(uint32_t process, const std::string& name, bool is_counter);
  uint64_t Intern(const std::string& name);
  template <typename Fill>
  void WritePacket(Fill fill);

  std::ostream& out_;
  std::string packet_;
  absl::flat_hash_map<std::pair<uint32_t, std::string>, std::vector<Lane>> tracks_;
  absl::flat_hash_map<std::string, uint64_t> names_;
  // The uuids up to UINT32_MAX are those of the processes.
  uint64_t last_uuid_ = UINT32_MAX;
  bool has_packets_ = false;
};

}  // namespace stallwatch
