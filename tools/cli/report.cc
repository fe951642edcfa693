#include <unistd.h>

#include "collector/detect/analysis.h"
#include "collector/output/json_report.h"
#include "collector/output/text_report.h"
#include "collector/trace/job_traces.h"
#include "collector/trace/run_folder.h"
#include "tools/cli/commands.h"

namespace stallwatch {
namespace {

int Report(const Arguments& arguments) {
  const absl::StatusOr<std::filesystem::path> trace = FindTrace(RunPath(arguments));
  if (!trace.ok()) return Fail(trace.status());
  const std::vector<std::filesystem::path> traces = FindJobTraces(*trace);
  const bool detects = arguments.Has("--reanalyse") || traces.size() > 1;
  Analysis analysis(detects ? Analysis::Verdict::kDetected : Analysis::Verdict::kRecorded);
  const auto shortfalls = ReadJobTraces(traces, [&](const pb::Record& record) { analysis.Add(record); });
  if (!shortfalls.ok()) return Fail(shortfalls.status());
  analysis.Finish();
  if (arguments.Has("--json"))
    return Print(JsonReport(analysis.timeline(), analysis.Findings(), *shortfalls));
  return Print(TextReport(analysis.timeline(), analysis.Findings(), *shortfalls, ColourFor(STDOUT_FILENO)));
}

}  // namespace

Command ReportCommand() {
  return {"report",
          "Analyse a run",
          {RunPathOption(),
           {Option::kFlag, "--json", "", "Print JSON"},
           {Option::kFlag, "--reanalyse", "",
            "Run this version's detectors, in place of giving the findings that the run recorded"}},
          Report};
}

}  // namespace stallwatch
