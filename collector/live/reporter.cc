#include "collector/live/reporter.h"

#include <absl/strings/str_format.h>

#include "collector/base/secrets.h"
#include "collector/base/text.h"
#include "collector/live/alert_hooks.h"
#include "collector/render/json_report.h"
#include "collector/render/summary.h"

namespace stallwatch {
namespace {

// This must fit well within the one second for which an exiting process waits for the collector.
constexpr uint64_t kOutputTimeout = 400 * kMillisecond;

}  // namespace

void Reporter::Say(const std::string& text, Console& console) {
  if (text.empty()) return;
  const bool is_mid_line = job_.TakeOpenLine();
  console.Write(is_mid_line ? "\n" + text : text);
}

void Reporter::Drain() { consoles_.Drain(kOutputTimeout); }

std::vector<Console*> Reporter::ConsolesFor(const Finding& finding) {
  if (const WatchedProcess* const process = job_.Find(finding.process)) return consoles_.Of(*process);
  // The process has ended, or the finding comes from the server, which numbers processes differently.
  for (const WatchedProcess* rank : job_.ranks()) {
    if (std::ranges::count(finding.ranks, rank->info()->rank()) > 0) return consoles_.Of(*rank);
  }
  return {&consoles_.Main()};
}

// The line is still written, in its turn, if the file system answers later.
void Reporter::AppendToAlertsFile(const std::string& json) {
  const auto status = std::make_shared<absl::Status>();
  alerts_file_.Post([status, file = settings_.alerts_file, json] { *status = AppendAlert(file, json); });
  if (alerts_file_.Await(kOutputTimeout)) ReportProblem(*status);
}

void Reporter::ReportProblem(const absl::Status& problem, std::string_view consequence) {
  if (problem.ok()) return;
  const std::string message(problem.message());
  const bool is_new = reported_problems_.insert(message).second;
  if (!is_new) return;
  Say(absl::StrFormat("stallwatch: %s%s\n", Printable(MaskSecrets(message)), consequence));
}

void Reporter::Alert(const Notice& notice) {
  for (Console* console : ConsolesFor(notice.finding))
    Say(NoticeText(timeline_, notice, console->colour()), *console);
  if (notice.finding.severity == Severity::kNote) return;
  const std::string json = NoticeJson(timeline_, notice, recorder_.folder().string());
  if (!settings_.alerts_file.empty()) AppendToAlertsFile(json);
  if (!settings_.on_alert.empty() && notice.change != Notice::kEnded)
    ReportProblem(RunAlertCommand(settings_.on_alert, json));
}

void Reporter::Summarise(const std::vector<Finding>& findings) {
  Say(ExitSummary(timeline_, findings, recorder_.folder().string(), consoles_.Main().colour()));
}

}  // namespace stallwatch
