// stallwatch-replay TRACE: reads a collector's raw records from stdin, and passes them through its pipeline.
// It prints what the collector would have written to the job's stderr, and writes the trace to the file
// TRACE.
#include <iostream>

#include "collector/base/settings.h"
#include "collector/live/pipeline.h"
#include "collector/render/summary.h"
#include "collector/trace/trace_writer.h"

namespace stallwatch {
namespace {

absl::Status Replay(const std::string& trace_path) {
  pb::Chunk recording;
  if (!recording.ParseFromIstream(&std::cin)) return absl::InvalidArgumentError("stdin holds no raw records");
  std::vector<std::string> problems;
  const Settings settings = SettingsFromEnvironment(problems);
  if (!problems.empty()) return absl::InvalidArgumentError(problems.front());
  TraceWriter trace;
  absl::Status status = trace.Open(trace_path);
  Pipeline pipeline(
      settings.split_every_steps, [&](const pb::Record& record) { trace.Add(record); },
      [](const std::string& lines) { std::cout << lines; });

  for (const pb::Record& raw : recording.records()) {
    pipeline.Add(raw);
    if (!raw.has_checkup()) continue;
    for (const Notice& notice : pipeline.analysis().TakeNotices())
      std::cout << NoticeText(pipeline.timeline(), notice, Colour::kOff);
    if (raw.checkup().conclusive())
      std::cout << ExitSummary(pipeline.timeline(), pipeline.analysis().Findings(), "", Colour::kOff);
    status.Update(trace.Flush());
  }
  status.Update(trace.Flush());
  return status;
}

}  // namespace
}  // namespace stallwatch

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? stallwatch::Replay(argv[1]) : absl::InvalidArgumentError("give the trace's path");
  if (!status.ok()) std::cerr << "stallwatch-replay: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
