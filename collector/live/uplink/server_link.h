// All that the collector does about STALLWATCH_SERVER. Without one, the host's own alerts and findings pass
// through.
#pragma once

#include <vector>

#include "collector/live/reporter.h"
#include "collector/live/uplink/job_alerts.h"
#include "collector/live/uplink/uplink.h"

namespace stallwatch {

class ServerLink {
 public:
  ServerLink(const Settings& settings, Recorder& recorder, const Job& job, Reporter& reporter)
      : settings_(settings),
        recorder_(recorder),
        job_(job),
        reporter_(reporter),
        uplink_(settings, recorder.analysis()) {}

  void Add(const pb::Record& record);
  void Tick(uint64_t wait_ns = 0);
  // Alerts what the job should hear of `notices`.
  void Checkup(std::vector<Notice> notices, bool has_ended);
  std::vector<Finding> Findings() const;

 private:
  bool HasServer() const { return !settings_.server.empty(); }
  void NoteProblem(const std::string& problem);

  const Settings& settings_;
  Recorder& recorder_;
  const Job& job_;
  Reporter& reporter_;
  Uplink uplink_;
  JobAlerts alerts_;
  bool is_down_ = false;
};

}  // namespace stallwatch
