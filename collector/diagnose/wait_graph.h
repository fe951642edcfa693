// Who waits for whom, across all of a job's groups.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "collector/timeline/timeline.h"

namespace stallwatch {

using Ranks = std::vector<const Rank*>;

// One collective, send or receive, and the ranks that it lacks.
struct PendingCollective {
  struct Party {
    const Rank* rank;
    const pb::Collective* call;
  };

  // Its parties made different calls at the same place in the group's sequence.
  bool Disagrees() const;

  const pb::Group* group = nullptr;
  std::vector<Party> parties;
  Ranks missing;
  bool lacks_unseen_ranks = false;  // of other hosts
};

struct Waiter {
  const Rank* rank;
  const pb::Collective* call;
  const PendingCollective* meeting;
};

// The shortest silence among them.
uint64_t WaitedNs(std::span<const Waiter> waiters);

class WaitGraph {
 public:
  explicit WaitGraph(const Timeline& timeline);
  WaitGraph(const WaitGraph&) = delete;
  WaitGraph& operator=(const WaitGraph&) = delete;

  // Those in which silent ranks wait, and those that have failed for a rank that ended of it.
  std::vector<const PendingCollective*> Open() const;
  std::vector<const PendingCollective*> Failed() const;

  bool Waits(const Rank* rank) const { return waiting_.contains(rank); }
  // The ranks that are waited for, and do not wait themselves.
  Ranks Roots() const;
  // All who wait for these, directly or through others, nearest first.
  std::vector<Waiter> Behind(const Ranks& roots) const;
  std::vector<Waiter> Behind(std::vector<const PendingCollective*> meetings) const;
  // The ranks that wait for each other, and for nothing else that could end it.
  std::vector<Waiter> Deadlocked() const;

 private:
  // The group and the sequence number; for a send or a receive also its kind, and its two positions.
  using Key = std::tuple<uint64_t, uint64_t, int, uint32_t, uint32_t>;
  using PendingCollectives = absl::btree_map<Key, PendingCollective>;

  void AddCalls(const Timeline& timeline, const Rank& rank);
  void FindMissing(PendingCollective& meeting) const;

  Ranks ranks_;
  bool has_all_ranks_ = false;
  absl::flat_hash_map<uint64_t, absl::btree_map<uint32_t, const Rank*>>
      members_;  // by group, then by position
  PendingCollectives open_;
  PendingCollectives failed_;
  absl::flat_hash_map<const Rank*, std::vector<const PendingCollective*>> waiting_;
  absl::flat_hash_map<const Rank*, std::vector<const PendingCollective*>> awaited_;
};

}  // namespace stallwatch
