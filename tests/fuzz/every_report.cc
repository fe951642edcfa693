#include "tests/fuzz/every_report.h"

#include "collector/output/json_report.h"
#include "collector/output/stacks_text.h"
#include "collector/output/summary.h"
#include "collector/output/text_report.h"
#include "tests/fuzz/fuzzer.h"

namespace stallwatch {
namespace {

void RequireSafeForTerminal(const std::string& text) {
  const size_t escape = text.find('\x1B');
  if (escape != std::string::npos) std::fprintf(stderr, "%s<-- here\n", text.substr(0, escape).c_str());
  Require(escape == std::string::npos, "no escape from the input reaches a terminal");
}

}  // namespace

void WriteEveryReport(Analysis& analysis, const std::vector<std::string>& shortfalls) {
  analysis.Finish();
  const Timeline& timeline = analysis.timeline();
  const std::vector<Finding> findings = analysis.Findings();
  for (const Notice& notice : analysis.TakeNotices()) {
    RequireSafeForTerminal(NoticeText(timeline, notice, Colour::kOff));
    RequireSafeForTerminal(NoticeJson(timeline, notice, "runs"));
  }
  RequireSafeForTerminal(JsonReport(timeline, findings, shortfalls));
  RequireSafeForTerminal(TextReport(timeline, findings, shortfalls, Colour::kOff));
  RequireSafeForTerminal(ExitSummary(timeline, findings, "runs", Colour::kOff));
  RequireSafeForTerminal(StacksText(timeline));
}

}  // namespace stallwatch
