// The part of the collector that thinks: raw records go in, and a trace's records, findings and text come
// out.
//
// It reads no clock, no file and no process. All that it knows comes in as records, so a recording of those
// can be replayed through it with the same result, which is what tests/replay does.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <functional>
#include <string>

#include "collector/diagnose/analysis.h"
#include "collector/live/progress.h"
#include "collector/steps/job_steps.h"

namespace stallwatch {

class Pipeline {
 public:
  using TextSink = std::function<void(const std::string& lines)>;

  // `trace` gets each record of the trace, with its secrets masked, after the analysis has had it. `say` gets
  // the lines about the job's pace. Alerts wait in the analysis until they are taken.
  Pipeline(uint64_t split_every_steps, RecordSink trace, TextSink say);
  Pipeline(const Pipeline&) = delete;

  void Add(const pb::Record& raw) { steps_.Add(raw); }

  const JobSteps& steps() const { return steps_; }
  Analysis& analysis() { return analysis_; }
  const Timeline& timeline() const { return analysis_.timeline(); }

 private:
  void Analyse(const pb::Record& unmasked);
  void WriteChangedFindings(uint64_t time_ns);

  RecordSink trace_;
  TextSink say_;
  JobSteps steps_;
  Analysis analysis_;
  Progress progress_;
  absl::btree_map<uint32_t, std::string> written_findings_;  // serialised, by number
  uint64_t written_drops_ = 0;
};

}  // namespace stallwatch
