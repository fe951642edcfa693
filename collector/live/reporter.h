// Delivers all that the collector says: alerts, its own problems, and the summary at the end.
//
// Text goes to the job's stderr. A warning or an error also goes, as JSON, to the alerts file and the alert
// command if the settings name them. Any of these can block, so none is waited for long. The job writes to
// the same stderr, and a message begins on a fresh line if the job has left one unfinished.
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
  // Prints a problem of the collector's own, followed by `consequence`. Each problem is printed once, and OK
  // never.
  void ReportProblem(const absl::Status& problem, std::string_view consequence = "");
  void Summarise(const std::vector<Finding>& findings);
  // Prints whole lines on the main console.
  void Say(const std::string& text) { Say(text, consoles_.Main()); }
  // Waits a little for what has been said to be written.
  void Drain();
  Consoles& consoles() { return consoles_; }

 private:
  void Say(const std::string& text, Console& console);
  // Returns the consoles of the first rank at fault that still runs, or else the main one.
  std::vector<Console*> ConsolesFor(const Finding& finding);
  void AppendToAlertsFile(const std::string& json);

  const Settings& settings_;
  const Timeline& timeline_;
  const Recorder& recorder_;
  Job& job_;
  Consoles consoles_;
  BackgroundThread alerts_file_;
  absl::flat_hash_set<std::string> reported_problems_;
};

}  // namespace stallwatch
