// Joins one process's arrivals at collectives with their completions, and says which are unfinished.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collector/base/record_sink.h"

namespace stallwatch {

class GroupWatcher {
 public:
  GroupWatcher(uint32_t process, RecordSink sink) : process_(process), sink_(std::move(sink)) {}

  // A record from a ring, whose stacks have the trace's ids. Returns whether it was used up; else it is
  // written as this leaves it.
  bool Take(const pb::Record& record);
  void Pulse(uint64_t now_ns) { Write(now_ns, /*has_ended=*/false); }
  void Finish(uint64_t now_ns) { Write(now_ns, /*has_ended=*/true); }

  // Its first group, which has all ranks.
  const std::optional<pb::Group>& world() const { return world_; }

 private:
  struct TimedCall {
    uint64_t time_ns = 0;
    pb::Collective call;
  };

  struct Group {
    bool is_nccl = false;
    uint64_t transfers = 0;
    uint64_t arrived = 0;
    uint64_t arrival_ns = 0;
    absl::btree_map<uint64_t, TimedCall> open;  // by ticket
    // Completions come through other threads' rings, and so may be read before their arrivals.
    absl::btree_map<uint64_t, TimedCall> early_completions;
    pb::GroupStates::State written;
  };

  void Arrive(Group& group, TimedCall arrival);
  void Complete(Group& group, const TimedCall& completion);
  void Write(uint64_t now_ns, bool has_ended);
  void WriteCompleted();

  uint32_t process_;
  RecordSink sink_;
  std::optional<pb::Group> world_;
  absl::btree_map<uint64_t, Group> groups_;
  std::vector<TimedCall> completed_;  // since the last pulse
  uint64_t written_calls_ = 0;
};

}  // namespace stallwatch
