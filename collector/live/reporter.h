// All that the collector says while the job runs, and when it ends.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <string>
#include <vector>

#include "collector/live/console.h"
#include "collector/live/job.h"
#include "collector/live/recorder.h"
#include "collector/output/finding_text.h"

namespace stallwatch {

class Reporter {
 public:
  Reporter(const Settings& settings, Recorder& recorder, Job& job)
      : settings_(settings), recorder_(recorder), job_(job) {}

  // After the analysis has had it. Gives the pace, and the split every few steps.
  void AddStep(const pb::Record& record);
  void Alert(const Notice& notice);
  // Each problem is said once. `consequence` follows it.
  void Complain(const absl::Status& problem, std::string_view consequence = "");
  void Summarise(const std::vector<Finding>& findings);
  // Whole lines, begun on a fresh one.
  void Say(const std::string& text);
  // Waits a little for what has been said to be written.
  void Drain();
  // Closes a pipe that the job has closed, as a daemon does. Its reader is waiting for the end of it.
  void ReleaseAbandonedStderr();

 private:
  const Settings& settings_;
  Recorder& recorder_;
  Job& job_;
  Console console_;
  Colour colour_ = ColourFor(2);
  absl::flat_hash_set<std::string> complaints_;
  PhaseTimes split_{};
  uint64_t split_steps_ = 0;
  bool gave_pace_ = false;
};

}  // namespace stallwatch
