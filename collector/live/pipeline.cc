#include "collector/live/pipeline.h"

#include "collector/base/record_secrets.h"

namespace stallwatch {

Pipeline::Pipeline(uint64_t split_every_steps, RecordSink trace, TextSink say)
    : trace_(std::move(trace)),
      say_(std::move(say)),
      steps_([this](const pb::Record& record) { Analyse(record); }),
      progress_(split_every_steps) {}

void Pipeline::Analyse(const pb::Record& unmasked) {
  pb::Record copy;
  const pb::Record& record = WithoutSecrets(unmasked, copy);
  analysis_.Add(record);
  trace_(record);
  if (record.has_checkup()) WriteChangedFindings(record.time_ns());
  if (!record.has_step() && !record.has_gpu_step()) return;
  if (const std::string lines = progress_.AddStep(timeline(), record); !lines.empty()) say_(lines);
}

// In a trace, a finding's latest record replaces its earlier ones, so only changes need to be written.
void Pipeline::WriteChangedFindings(uint64_t time_ns) {
  absl::btree_map<uint32_t, std::string> before;
  before.swap(written_findings_);
  pb::Record record = NewRecord(0, time_ns);
  for (const Finding& finding : analysis_.Findings()) {
    *record.mutable_finding() = finding.ToRecord();
    const std::string bytes = record.finding().SerializeAsString();
    if (before[finding.number] != bytes) trace_(record);
    written_findings_[finding.number] = bytes;
    before.erase(finding.number);
  }
  for (const auto& [number, bytes] : before) {
    record.mutable_finding()->Clear();
    record.mutable_finding()->set_number(number);
    record.mutable_finding()->set_withdrawn(true);
    trace_(record);
  }
  if (timeline().dropped_findings() != written_drops_) {
    written_drops_ = timeline().dropped_findings();
    record.set_dropped_findings(written_drops_);
    trace_(record);
  }
}

}  // namespace stallwatch
