// Gives a job on several hosts one alert for each problem.
//
// While the server answers, it has this host's findings too, and says which alerts are to be printed here.
// This host's own notices are held for a few seconds, and printed only if the server fails before it can have
// judged them. The hazards are an alert that is lost when the server dies, and one that is repeated when it
// comes back.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "collector/diagnose/tracker.h"
#include "proto/hosts.pb.h"

namespace stallwatch {

class JobAlerts {
 public:
  // Takes the server's reply, and returns the notices to print now.
  std::vector<Notice> AddReply(uint64_t now_ns, const pb::ServerReply& reply, uint32_t attempt);
  // Takes this host's new `notices` and all its findings, `own`, and returns the notices to print now.
  // Nothing is held back once the job has ended.
  std::vector<Notice> AddCheckup(uint64_t now_ns, std::vector<Notice> notices,
                                 const std::vector<Finding>& own, bool has_ended);

  // Returns the findings of the whole job if the server answers, and otherwise `own`.
  std::vector<Finding> Findings(uint64_t now_ns, std::vector<Finding> own) const;

 private:
  struct Held {
    uint64_t since_ns;
    Notice notice;
  };
  struct Alerted {
    uint64_t last_open_ns;
    Finding finding;
  };
  using Key = std::pair<std::string, std::string>;

  bool ServerAnswers(uint64_t now_ns) const;
  bool ServerCovers(const Finding& finding) const;
  void PrintOnce(uint64_t now_ns, Notice notice, std::vector<Notice>& printed);

  // This is the time of the server's last reply, or 0 if that reply was a failure.
  uint64_t answered_ns_ = 0;
  std::vector<Finding> server_findings_;
  std::vector<Held> held_;
  absl::btree_map<Key, Alerted> alerted_;
};

}  // namespace stallwatch
