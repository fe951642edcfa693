// Sends a server what it needs to compare this host's ranks with those of the other hosts.
//
// Records are gathered into numbered updates, and one update is under way at a time. No update is sent twice.
// After any failure, what was waiting is dropped, and the stream begins again with the history that later
// records depend on: the run, the stacks and kernel names, and each rank's latest state.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "collector/diagnose/analysis.h"
#include "collector/live/uplink/relay_process.h"

namespace stallwatch {

class Uplink {
 public:
  Uplink(const Settings& settings, const Analysis& analysis) : settings_(settings), analysis_(analysis) {}

  // Call this with every record, after the analysis has had it.
  void Add(const pb::Record& record);
  // Closes the update that is being filled. Call this at each checkup, with the trace's first record as
  // `run`.
  void Post(const pb::Record& run);
  // Sends the next closed update unless one is under way, and returns a reply if one has come. Call this at
  // each tick.
  std::optional<pb::ServerReply> Exchange(uint64_t wait_ns = 0);

  bool is_idle() const { return !awaits_reply_ && posted_.empty(); }

 private:
  void Queue(const pb::Record& record);
  void QueueHistory(const pb::Record& run);
  void QueueRank(const Rank& rank);
  void CloseUpdate();
  void StartOver();

  const Settings& settings_;
  const Analysis& analysis_;
  RelayProcess relay_;
  std::vector<pb::Record> definitions_;
  // The stream's id is random, or 0 until this attempt has sent anything.
  uint64_t stream_ = 0;
  uint32_t attempt_ = 0;
  bool has_sent_history_ = false;
  uint64_t next_number_ = 0;
  pb::HostUpdate filling_;
  size_t filling_bytes_ = 0;
  std::deque<pb::HostUpdate> posted_;
  bool awaits_reply_ = false;
};

}  // namespace stallwatch
