#include <unistd.h>

#include <algorithm>

#include "collector/render/html/html_report.h"
#include "collector/render/json_report.h"
#include "collector/render/text_report.h"
#include "collector/trace/chunk_file.h"
#include "tools/stallwatch/offline.h"

namespace stallwatch {
namespace {

constexpr int kHasFindings = 1;

std::optional<Severity> ParseSeverity(const std::string& name) {
  for (const Severity severity : {Severity::kNote, Severity::kWarning, Severity::kError}) {
    if (name == SeverityName(severity)) return severity;
  }
  return std::nullopt;
}

// A job that still runs has had no chance to end.
bool WasCutOff(const Input& input, const RunData& run) {
  const bool lacks_end =
      run.ranks().empty() || std::ranges::any_of(run.ranks(), [](const Rank* rank) { return !rank->exit; });
  return lacks_end && std::ranges::none_of(input.files, IsBeingWritten);
}

int Write(const Arguments& arguments, const Input& input, const RunData& run) {
  if (arguments.Has("--json"))
    return Print(JsonReport(run.timeline(), run.ranks(), run.findings(), run.shortfalls()));
  if (arguments.Has("--markdown")) return Print(MarkdownReport(run));
  if (!arguments.Has("--html")) return Print(TextReport(run, ColourFor(STDOUT_FILENO)));
  const absl::Status status = WriteOutput(arguments.Get("--html"), input, [&](std::ostream& out) {
    out << HtmlReport(run);
    return absl::OkStatus();
  });
  return status.ok() ? 0 : Fail(status);
}

int Report(const Arguments& arguments) {
  if (std::ranges::count(
          std::array{arguments.Has("--json"), arguments.Has("--markdown"), arguments.Has("--html")}, true) >
      1) {
    return Fail("choose one of --json, --markdown and --html");
  }
  const std::optional<Severity> failing = ParseSeverity(arguments.Get("--fail-on"));
  if (arguments.Has("--fail-on") && !failing) {
    return Fail("--fail-on " + arguments.Get("--fail-on") + " is not error, warning or note");
  }
  const absl::StatusOr<Selection> selection = SelectionOf(arguments);
  if (!selection.ok()) return Fail(selection.status());
  RunData run(*selection);
  const absl::StatusOr<Input> input = ReadRun(RunPath(arguments), run);
  if (!input.ok()) return Fail(input.status());
  if (const int status = Write(arguments, *input, run); status != 0) return status;
  const auto fails = [&](const Finding& finding) { return failing && finding.severity >= *failing; };
  if (std::ranges::any_of(run.findings(), fails)) return kHasFindings;
  if (failing && WasCutOff(*input, run))
    return Fail("the trace ends before the job did, so it cannot pass --fail-on");
  return 0;
}

}  // namespace

Command ReportCommand() {
  return {"report", "Analyse a run, or a PyTorch profiler trace",
          WithSelectionOptions(
              {RunPathOption(),
               {Option::kFlag, "--json", "", "Print JSON"},
               {Option::kFlag, "--markdown", "", "Print Markdown, for an issue"},
               {Option::kValue, "--html", "FILE", "Write a page with charts that needs no network"},
               {Option::kValue, "--fail-on", "SEVERITY",
                "Exit with status 1 if a finding is at least this severe: error, warning or note. Else with "
                "2 if the trace was cut off"},
               {Option::kFlag, "--reanalyse", "",
                "Run this version's detectors, in place of giving the findings that the run recorded"}}),
          Report};
}

}  // namespace stallwatch
