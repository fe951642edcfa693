// no-updates: the training loop goes on calling its model, and the weights are not updated.
//
// The usual cause is a guard such as `if not isfinite(loss): continue` once the weights are NaN for good.
// Such a job is busy, never goes backward and has no slow step, so no other rule sees it. The hazard is
// gradient accumulation, which also goes long without an update. The time and the number of passes must
// therefore both be far beyond what this job's updates have taken, and passes that may be accumulating get
// more patience.
#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// The time without an update must be this many times the longest that is usual for the job, and must hold
// this many passes, so that skipping a few bad batches is not flagged.
constexpr uint64_t kMinFactorOfUsualStep = 10;
constexpr uint64_t kMinPasses = 10;
// Once the job has ended no update can come any more, so a shorter time without one is enough.
constexpr double kPatienceAfterExitS = 2;
// Passes that may be gradient accumulation get this much more time, since a schedule may raise the
// accumulation manyfold.
constexpr double kPatienceFactorInDoubt = 6;

std::string NoUpdatesAdvice(const pb::UnusedPasses& unused) {
  if (unused.goes_backward()) {
    return "backward runs, but the weights stay as they are: see why `optimizer.step()` is not reached, such "
           "as a guard against gradients that are not finite";
  }
  return "see what skips `backward()`; if it is a guard against a NaN loss, the weights are likely NaN for "
         "good: go back to a checkpoint, and make the guard stop the job after a few batches in a row";
}

std::optional<Finding> DetectNoUpdates(const RankView& view) {
  const Rank& rank = view.rank;
  const pb::UnusedPasses& unused = rank.pulse.unused_passes();
  if (unused.passes() < kMinPasses ||
      unused.duration_ns() / kMinFactorOfUsualStep < unused.longest_usual_ns())
    return std::nullopt;
  const bool may_accumulate = unused.goes_backward() && !unused.clears_gradients();
  // Before any update there is no usual step, and a first one may accumulate for any time.
  if (may_accumulate && !unused.has_ever_updated()) return std::nullopt;
  const bool is_in_doubt = may_accumulate || (!unused.has_ever_updated() && !unused.clears_gradients());
  double patience_s = view.thresholds().stuck_s;
  if (rank.exit && unused.has_ever_updated()) patience_s = std::min(patience_s, kPatienceAfterExitS);
  if (is_in_doubt) patience_s = kPatienceFactorInDoubt * view.thresholds().stuck_s;
  if (Seconds(unused.duration_ns()) < patience_s) return std::nullopt;

  const std::string duration = FormatDuration(Seconds(unused.duration_ns()));
  return Finding{
      .id = catalog::kNoUpdates.id,
      .kind = Finding::Kind::kOngoing,
      .severity = unused.has_ever_updated() && !is_in_doubt ? Severity::kError : Severity::kWarning,
      .first_step = rank.current_step(),
      .last_step = rank.current_step(),
      .lost_s = Seconds(unused.duration_ns()),
      .message = absl::StrFormat(
          "batches have gone through the model for %s %s, so nothing is being learned", duration,
          unused.has_ever_updated() ? "with no update" : "and no update has ever been made"),
      .location = PlaceOf(view.stacks(), unused.stack()),
      .help = NoUpdatesAdvice(unused)};
}

}  // namespace

constexpr FindingType catalog::kNoUpdates = {
    .id = "no-updates",
    .meaning = "Batches go through the model, but the weights are not updated.",
    .rule =
        "The model is called with gradients from a place that has fed updates before, and no update has come "
        "for 10 s, for ten usual steps, and for ten times the longest wait for one. Passes that may be "
        "gradient accumulation get 60 s and a warning. So does a loop that has never updated, or 10 s if it "
        "calls `optimizer.zero_grad()`.",
    .fixes =
        "Find what skips `backward()` or `optimizer.step()`. A guard against NaN should stop the job after a "
        "few batches in a row.",
    .detectors = {{.pace = Pace::kUrgent, .of_rank = DetectNoUpdates, .order = 70}},
};

}  // namespace stallwatch
