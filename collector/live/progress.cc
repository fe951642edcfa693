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

// A step's marks come a little after it, so a GPU's pace waits for those. If none has come by the second
// steady step, the host's time has to do.
bool HasFirstPace(const Rank& rank) {
  const StepAggregate& steady = rank.history.steady();
  if (!rank.UsesGpu()) return steady.steps <= 2;
  return steady.gpu.paced_steps > 0 ? steady.gpu.marked_steps <= 2 : steady.steps == 2;
}

}  // namespace

std::string Progress::AddStep(const Timeline& timeline, const pb::Record& record) {
  const Rank* rank = timeline.FindRank(record.process());
  if (rank == nullptr || record.step().unfinished()) return "";
  const bool gives_pace =
      !gave_pace_ && HasFirstPace(*rank) && rank->history.steady().StepSeconds() >= kStepThatLooksLikeHang;
  const bool adds_to_split = split_every_steps_ > 0 && record.has_step();
  if ((!gives_pace && !adds_to_split) || rank != timeline.CurrentRanks().front()) return "";
  gave_pace_ |= gives_pace;
  return (gives_pace ? PaceText(*rank) : "") +
         (adds_to_split ? AddToSplit(timeline, *rank, record.step()) : "");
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
      is_on_gpu ? PacedSplitText(rank, window)
                : SplitText(split_, steps_in_split_) + (rank.UsesGpu() ? ", on the host" : ""));
  split_ = {};
  steps_in_split_ = 0;
  if (const std::string communication = CommunicationText(timeline, rank); !communication.empty())
    lines += "  " + communication + "\n";
  return lines;
}

}  // namespace stallwatch
