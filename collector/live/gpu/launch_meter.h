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
  // Returns 0 for an id that is not defined.
  uint32_t TraceId(uint32_t own_id) const;

  // Returns the launches since the last call, by kernel and mark. A kernel whose name is still in a ring
  // waits for the next call, unless this is the last.
  pb::Launches Take(bool is_last);

  // Returns the trace's ids of the kernels launched since the last good synchronisation, oldest first.
  std::vector<uint32_t> Unfinished() const;

 private:
  using Row = std::array<uint32_t, LaunchTable::kMarks>;

  const SharedProcess& shared_;
  absl::flat_hash_map<uint32_t, uint32_t> trace_ids_ = {{0, 0}};
  // These are the counts of each table as they were at the last call of `Take`.
  std::array<std::vector<Row>, SharedProcess::kMaxThreads> taken_;
};

}  // namespace stallwatch
