#include "collector/live/reporter.h"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "collector/common/text.h"
#include "collector/live/alert_hooks.h"
#include "collector/observe/proc.h"
#include "collector/output/json_report.h"
#include "collector/output/summary.h"

namespace stallwatch {
namespace {

// With steps this long, a job that logs every hundred is silent for minutes.
constexpr double kStepThatLooksLikeHang = 1;
// Well within the second for which an exiting process waits.
constexpr uint64_t kLongestWaitForStderr = 400 * kMillisecond;

}  // namespace

void Reporter::Say(const std::string& text) {
  if (text.empty()) return;
  console_.Write(job_.TakeOpenLine() ? "\n" + text : text);
}

void Reporter::Drain() { console_.Drain(kLongestWaitForStderr); }

void Reporter::ReleaseAbandonedStderr() {
  struct stat status{};
  if (fstat(STDERR_FILENO, &status) != 0 || !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) return;
  for (const WatchedProcess* process : job_.processes()) {
    if (MayShare(process->pid(), STDERR_FILENO)) return;
  }
  dup2(Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
}

void Reporter::Complain(const absl::Status& problem, std::string_view consequence) {
  const std::string message(problem.message());
  if (problem.ok() || !complaints_.insert(message).second) return;
  Say(absl::StrFormat("stallwatch: %s%s\n", Printable(message), consequence));
}

void Reporter::AddStep(const pb::Record& record) {
  const Timeline& timeline = recorder_.timeline();
  const Rank* rank = timeline.FindRank(record.process());
  if (rank == nullptr || record.step().unfinished()) return;
  const Stretch& steady = rank->history.steady();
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
  Say(NoticeText(recorder_.timeline(), notice, colour_));
  if (notice.finding.severity == Severity::kNote) return;
  const std::string json = NoticeJson(recorder_.timeline(), notice, recorder_.folder().string());
  if (!settings_.alerts_file.empty()) Complain(AppendAlert(settings_.alerts_file, json));
  if (!settings_.on_alert.empty() && notice.change != Notice::kEnded)
    Complain(RunAlertCommand(settings_.on_alert, json));
}

void Reporter::Summarise(const std::vector<Finding>& findings) {
  Say(ExitSummary(recorder_.timeline(), findings, recorder_.folder().string(), colour_));
}

}  // namespace stallwatch
