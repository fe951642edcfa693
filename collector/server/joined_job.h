// One attempt of one job, as a server sees it: the streams of its hosts in one analysis.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string>
#include <vector>

#include "collector/diagnose/analysis.h"
#include "collector/trace/renumbering.h"
#include "proto/hosts.pb.h"

namespace stallwatch {

// Checkups come this often, and are the server's only clock: one that was frozen finds no host silent for it.
inline constexpr uint64_t kServerCheckupNs = 500 * kMillisecond;

class JoinedJob {
 public:
  explicit JoinedJob(std::string id) : id_(std::move(id)) {}

  pb::ServerReply Add(const pb::HostUpdate& update);
  void Checkup();

  bool HasStream(uint64_t stream) const { return hosts_.contains(stream); }
  // Whether a stream that it does not have can be another host of it.
  bool Admits(const pb::HostUpdate& first) const;
  // A later job has its id, and its hosts' silence is no news.
  void Supersede() { is_superseded_ = true; }
  bool IsForgettable() const;
  // What the server itself prints, since the last call.
  std::string TakeLog() { return std::exchange(log_, {}); }

  const std::string& id() const { return id_; }
  bool is_superseded() const { return is_superseded_; }
  bool has_ended() const { return has_ended_; }
  const Timeline& timeline() const { return analysis_.timeline(); }
  const std::vector<Finding>& findings() const { return findings_; }

 private:
  struct Host {
    uint32_t number = 0;
    uint64_t next_update = 0;
    uint64_t heard_at = 0;  // a count of checkups, as below
    bool is_silent = false;
    std::vector<uint32_t> ranks;
    std::vector<std::pair<Finding, uint64_t>> findings;  // and since when each has been so severe
    std::vector<Notice> notices;
  };

  void AddFindings(Host& host, const pb::HostUpdate& update) const;
  void FillReply(Host& host, pb::ServerReply& reply) const;
  void SetSilent(Host& host, bool is_silent);
  void Judge();
  Host* HostToPrint(const Finding& finding);
  void Log(const std::string& text);

  std::string id_;
  Analysis analysis_{Analysis::Verdict::kOfHosts};
  Renumbering renumbering_;
  absl::btree_map<uint64_t, Host> hosts_;  // by stream
  std::vector<Finding> findings_;
  std::string log_;
  uint64_t checkups_ = 0;
  uint64_t heard_at_ = 0;
  bool is_superseded_ = false;
  bool has_ended_ = false;
};

}  // namespace stallwatch
