// Turns the raw records of a job's processes into the records of a trace.
//
// Raw records say only what was seen: a boundary was passed, a thread was at this stack, a process has ended.
// This is where they become steps, and where samples, waits, GPU calls and pulses get their phase. Nothing
// here reads a clock, a file or a process, so the same raw records always give the same trace.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <memory>

#include "collector/base/record_sink.h"
#include "collector/steps/process_steps.h"

namespace stallwatch {

class JobSteps {
 public:
  explicit JobSteps(RecordSink sink) : sink_(std::move(sink)) {}
  JobSteps(const JobSteps&) = delete;

  // A record of a process that has not joined, or that has ended, is ignored.
  void Add(const pb::Record& raw);

  // Returns the samples, waits and GPU calls that are not in the trace yet, with their phases as now guessed.
  pb::Chunk Drafts(uint64_t time_ns) const;

  // Returns null unless the process has joined and has yet to end.
  std::shared_ptr<const ProcessSteps> Find(uint32_t process) const;

 private:
  void AddJobWide(const pb::Record& raw);

  RecordSink sink_;
  ProcessSteps::Definitions definitions_;
  absl::btree_map<uint32_t, std::shared_ptr<ProcessSteps>> processes_;
};

}  // namespace stallwatch
