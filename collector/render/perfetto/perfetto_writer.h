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

  // A group of tracks. It must be named before anything is put in it.
  void NameProcess(uint32_t process, const std::string& name);
  // Slices may overlap, and come in any order.
  void Slice(uint32_t process, const std::string& track, uint64_t start_ns, uint64_t end_ns,
             const std::string& name, const Details& details = {});
  void Counter(uint32_t process, const std::string& track, uint64_t time_ns, uint64_t value);

 private:
  // On one of Perfetto's tracks slices must nest, so ours are several with one name, which it shows as one.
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
  uint64_t last_uuid_ = UINT32_MAX;  // those below are the processes'
  bool has_packets_ = false;
};

}  // namespace stallwatch
