// All that the collector says while the job runs, and when it ends.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <string>
#include <vector>

#include "collector/live/consoles.h"
#include "collector/live/job.h"
#include "collector/live/recorder.h"
#include "collector/render/finding_text.h"

namespace stallwatch {

class Reporter {
 public:
  Reporter(const Settings& settings, const Timeline& timeline, const Recorder& recorder, Job& job)
      : settings_(settings), timeline_(timeline), recorder_(recorder), job_(job) {}

  void Alert(const Notice& notice);
  // Each problem is said once. `consequence` follows it.
  void Complain(const absl::Status& problem, std::string_view consequence = "");
  void Summarise(const std::vector<Finding>& findings);
  // Whole lines, begun on a fresh one.
  void Say(const std::string& text) { Say(text, consoles_.Main()); }
  // Waits a little for what has been said to be written.
  void Drain();
  Consoles& consoles() { return consoles_; }

 private:
  void Say(const std::string& text, Console& console);
  // That of the first rank at fault that is still here.
  std::vector<Console*> ConsolesFor(const Finding& finding);
  void AppendToAlertsFile(const std::string& json);

  const Settings& settings_;
  const Timeline& timeline_;
  const Recorder& recorder_;
  Job& job_;
  Consoles consoles_;
  BackgroundThread alerts_file_;
  absl::flat_hash_set<std::string> complaints_;
};

}  // namespace stallwatch
