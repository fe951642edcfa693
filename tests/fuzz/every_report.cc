#include "tests/fuzz/every_report.h"

#include <cstdio>
#include <sstream>

#include "collector/render/diff.h"
#include "collector/render/html/html_report.h"
#include "collector/render/json_report.h"
#include "collector/render/perfetto/perfetto_export.h"
#include "collector/render/stacks_text.h"
#include "collector/render/summary.h"
#include "collector/render/text_report.h"
#include "tests/fuzz/fuzzer.h"

namespace stallwatch {
namespace {

void RequireSafeForTerminal(const std::string& text) {
  const size_t escape = text.find('\x1B');
  if (escape != std::string::npos) std::fprintf(stderr, "%s<-- here\n", text.substr(0, escape).c_str());
  Require(escape == std::string::npos, "no escape from the input reaches a terminal");
}

}  // namespace

void WriteEveryReport(const Input& input, bool reanalyse) {
  RunData run({.reanalyse = reanalyse});
  std::ostringstream perfetto;
  if (!ExportPerfetto(input, {}, run, perfetto).ok()) return;  // which also reads the run
  RequireSafeForTerminal(JsonReport(run.timeline(), run.ranks(), run.findings(), run.read_problems()));
  RequireSafeForTerminal(TextReport(run, Colour::kOff));
  RequireSafeForTerminal(MarkdownReport(run));
  RequireSafeForTerminal(ExitSummary(run.timeline(), run.findings(), "runs", Colour::kOff));
  RequireSafeForTerminal(StacksText(run.timeline()));
  Require(!HtmlReport(run).empty(), "any run has a page");
  if (run.focus() != nullptr && run.focus()->history.whole().steps > 0)
    RequireSafeForTerminal(DiffJson(run, run, RunChanges(run, run)));
}

}  // namespace stallwatch
