#include "collector/live/progress.h"

#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/render/ledger_text.h"
#include "collector/render/summary.h"

namespace stallwatch {
namespace {

// If steps take this many seconds, the pace is printed once, since a job that logs every 100 steps would look
// hung.
constexpr double kStepThatLooksLikeHang = 1;

}  // namespace

std::string Progress::AddStep(const Timeline& timeline, const pb::Record& record) {
  const Rank* rank = timeline.FindRank(record.process());
  if (rank == nullptr || record.step().unfinished()) return "";
  const StepAggregate& steady = rank->history.steady();
  const bool gives_pace = !gave_pace_ && steady.steps <= 2 && steady.StepSeconds() >= kStepThatLooksLikeHang;
  if ((!gives_pace && split_every_steps_ == 0) || rank != timeline.CurrentRanks().front()) return "";
  std::string lines;
  if (gives_pace) {
    lines = PaceText(*rank);
    gave_pace_ = true;
  }
  if (split_every_steps_ > 0) lines += AddToSplit(timeline, *rank, record.step());
  return lines;
}

std::string Progress::AddToSplit(const Timeline& timeline, const Rank& rank, const pb::Step& step) {
  // The first step holds the job's start-up, which would distort a mean.
  if (!step.starts_training() || split_every_steps_ == 1) {
    AddTimes(split_, ToPhaseTimes(step.phase_ns()));
    ++steps_in_split_;
  }
  if (rank.history.steps() % split_every_steps_ != 0) return "";
  // A GPU is behind its host, so it is the latest steps that it has finished that are given.
  const StepAggregate& window = rank.history.window();
  const bool is_on_gpu = rank.UsesGpu() && MeasureGpuLoad(rank, window).HasPhases();
  std::string lines = absl::StrFormat(
      "stallwatch: step %s: a step takes %s\n", FormatCount(rank.history.steps()),
      is_on_gpu ? SplitText(PacedPhases(rank, window), window.steps) : SplitText(split_, steps_in_split_));
  split_ = {};
  steps_in_split_ = 0;
  if (const std::string communication = CommunicationText(timeline, rank); !communication.empty())
    lines += "  " + communication + "\n";
  return lines;
}

}  // namespace stallwatch
