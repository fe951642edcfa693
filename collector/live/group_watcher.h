// The collector's side of one process's communication with other ranks.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/ingest/record_sink.h"

namespace stallwatch {

class GroupWatcher {
 public:
  GroupWatcher(uint32_t /*process*/, const RecordSink& /*sink*/) {}

  // A record from a ring, whose stacks have the trace's ids. Returns whether it was used up; else it is
  // written as this leaves it.
  bool Take(pb::Record& record) {
    if (record.has_group() && !world_) world_ = record.group();
    return record.has_collective();
  }
  void Pulse(uint64_t /*now_ns*/) {}
  void Finish(uint64_t /*now_ns*/) {}

  // Its first group, which has all ranks.
  const std::optional<pb::Group>& world() const { return world_; }

 private:
  std::optional<pb::Group> world_;
};

}  // namespace stallwatch
