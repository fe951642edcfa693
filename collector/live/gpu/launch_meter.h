// Reads a process's launch tables, and keeps what its own kernel ids mean in the trace.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <vector>

#include "proto/records.pb.h"
#include "proto/shared_memory.h"

namespace stallwatch {

class LaunchMeter {
 public:
  explicit LaunchMeter(const SharedProcess& shared) : shared_(shared) {}

  void Define(uint32_t own_id, uint32_t trace_id);
  // 0 for an id that is not defined.
  uint32_t TraceId(uint32_t own_id) const;

  // Since the last call. A kernel whose name is still on its way waits for the next, unless this is the last.
  pb::Launches Take(bool is_last);

  // The trace's ids of those launched since the last good synchronisation, oldest first.
  std::vector<uint32_t> Unfinished() const;

 private:
  using Row = std::array<uint32_t, LaunchTable::kMarks>;

  const SharedProcess& shared_;
  absl::flat_hash_map<uint32_t, uint32_t> trace_ids_ = {{0, 0}};
  std::array<std::vector<Row>, SharedProcess::kMaxThreads> taken_;
};

}  // namespace stallwatch
