#include "collector/live/reporter.h"

#include <absl/strings/str_format.h>

#include "collector/base/secrets.h"
#include "collector/base/text.h"
#include "collector/live/alert_hooks.h"
#include "collector/render/json_report.h"
#include "collector/render/summary.h"

namespace stallwatch {
namespace {

// With steps this long, a job that logs every hundred is silent for minutes.
constexpr double kStepThatLooksLikeHang = 1;
// Well within the second for which an exiting process waits.
constexpr uint64_t kLongestWaitForOutput = 400 * kMillisecond;

}  // namespace

void Reporter::Say(const std::string& text, Console& console) {
  if (text.empty()) return;
  console.Write(job_.TakeOpenLine() ? "\n" + text : text);
}

void Reporter::Drain() { consoles_.Drain(kLongestWaitForOutput); }

std::vector<Console*> Reporter::ConsolesFor(const Finding& finding) {
  if (const WatchedProcess* const process = job_.Find(finding.process)) return consoles_.Of(*process);
  // It has ended, or the finding comes from the server.
  for (const WatchedProcess* rank : job_.ranks()) {
    if (std::ranges::count(finding.ranks, rank->info()->rank()) > 0) return consoles_.Of(*rank);
  }
  return {&consoles_.Main()};
}

// The line is still written, in its turn, if the file system answers later.
void Reporter::AppendToAlertsFile(const std::string& json) {
  const auto status = std::make_shared<absl::Status>();
  alerts_file_.Post([status, file = settings_.alerts_file, json] { *status = AppendAlert(file, json); });
  if (alerts_file_.Await(kLongestWaitForOutput)) Complain(*status);
}

void Reporter::Complain(const absl::Status& problem, std::string_view consequence) {
  const std::string message(problem.message());
  if (problem.ok() || !complaints_.insert(message).second) return;
  Say(absl::StrFormat("stallwatch: %s%s\n", Printable(MaskSecrets(message)), consequence));
}

void Reporter::AddStep(const pb::Record& record) {
  const Timeline& timeline = recorder_.timeline();
  const Rank* rank = timeline.FindRank(record.process());
  if (rank == nullptr || record.step().unfinished()) return;
  const StepAggregate& steady = rank->history.steady();
  const bool gives_pace = !gave_pace_ && steady.steps <= 2 && steady.StepSeconds() >= kStepThatLooksLikeHang;
  if ((!gives_pace && settings_.split_every_steps == 0) || rank != timeline.CurrentRanks().front()) return;
  if (gives_pace) Say(PaceText(*rank));
  gave_pace_ |= gives_pace;
  if (!record.step().starts_training() || settings_.split_every_steps == 1) {
    AddTimes(split_, ToPhaseTimes(record.step().phase_ns()));
    ++split_steps_;
  }
  if (settings_.split_every_steps == 0 || rank->history.steps() % settings_.split_every_steps != 0) return;
  Say(absl::StrFormat("stallwatch: step %s: %s\n", FormatCount(rank->history.steps()),
                      SplitText(std::exchange(split_, {}), std::exchange(split_steps_, 0))));
  if (const std::string communication = CommunicationText(timeline, *rank); !communication.empty())
    Say("  " + communication + "\n");
}

void Reporter::Alert(const Notice& notice) {
  for (Console* console : ConsolesFor(notice.finding))
    Say(NoticeText(recorder_.timeline(), notice, console->colour()), *console);
  if (notice.finding.severity == Severity::kNote) return;
  const std::string json = NoticeJson(recorder_.timeline(), notice, recorder_.folder().string());
  if (!settings_.alerts_file.empty()) AppendToAlertsFile(json);
  if (!settings_.on_alert.empty() && notice.change != Notice::kEnded)
    Complain(RunAlertCommand(settings_.on_alert, json));
}

void Reporter::Summarise(const std::vector<Finding>& findings) {
  Say(ExitSummary(recorder_.timeline(), findings, recorder_.folder().string(), consoles_.Main().colour()));
}

}  // namespace stallwatch
