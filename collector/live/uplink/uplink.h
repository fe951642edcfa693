// Sends a server what it needs to compare this host's ranks with the others.
//
// Nothing is sent twice. After any failure the stream begins again with what later records depend on.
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

  // Every record, after the analysis has had it.
  void Add(const pb::Record& record);
  // At a checkup: closes an update. `run` is the trace's first record.
  void Post(const pb::Record& run);
  // At each tick: sends what is posted, and returns a reply if one has come.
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
  uint64_t stream_ = 0;  // 0: none for this attempt yet
  uint32_t attempt_ = 0;
  bool has_sent_history_ = false;
  uint64_t next_number_ = 0;
  pb::HostUpdate filling_;
  size_t filling_bytes_ = 0;
  std::deque<pb::HostUpdate> posted_;
  bool awaits_reply_ = false;
};

}  // namespace stallwatch
