// Does all of the collector's work for STALLWATCH_SERVER: sends this host's records there, and decides which
// of the server's alerts and of the host's own are printed. A collector without a server has no ServerLink.
#pragma once

#include <vector>

#include "collector/live/reporter.h"
#include "collector/live/uplink/job_alerts.h"
#include "collector/live/uplink/uplink.h"

namespace stallwatch {

class ServerLink {
 public:
  ServerLink(const Settings& settings, Analysis& analysis, Recorder& recorder, const Job& job,
             Reporter& reporter)
      : settings_(settings),
        analysis_(analysis),
        recorder_(recorder),
        job_(job),
        reporter_(reporter),
        uplink_(settings, analysis) {}

  void Add(const pb::Record& record) { uplink_.Add(record); }
  // Sends what is waiting, and prints the alerts of a reply that comes within `wait_ns`.
  void Tick(uint64_t wait_ns = 0);
  // Posts an update, and takes this host's new `notices`, which are printed only if the server cannot judge
  // them.
  void Checkup(std::vector<Notice> notices, bool has_ended);
  std::vector<Finding> Findings() const;

 private:
  // Prints one line when the server stops answering, and one when it answers again.
  void NoteProblem(const std::string& problem);

  const Settings& settings_;
  Analysis& analysis_;
  Recorder& recorder_;
  const Job& job_;
  Reporter& reporter_;
  Uplink uplink_;
  JobAlerts alerts_;
  bool is_down_ = false;
};

}  // namespace stallwatch
