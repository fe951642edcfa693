// nonfinite-loss: the loss has become NaN or infinite, so the job runs on but learns nothing.
//
// The signals are the loss that the shim reads, and the updates that a GradScaler skips. The detector must
// not flag a single bad batch, nor the overflows and skipped updates with which a new GradScaler finds its
// scale.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A job may skip a bad batch by itself.
constexpr uint64_t kMinNonfiniteSteps = 3;
// A new scaler halves its scale from 65,536 until it fits, which can take 16 skipped steps and more.
constexpr uint64_t kMinSkippedUpdates = 30;

// The shim does not look at the loss of every quick pass.
uint64_t EarliestBadStep(const Rank& rank) {
  const StepAggregate& whole = rank.history.whole();
  const double unseen_steps = rank.loss.unseen_passes / std::max(1.0, whole.PerStep(whole.backward_passes));
  return std::max<uint64_t>(SaturatingSub(rank.loss.since_step, ClampToU64(std::ceil(unseen_steps))), 1);
}

std::optional<Finding> DetectNonfiniteLoss(const RankView& view) {
  const Rank& rank = view.rank;
  const LossHistory& loss = rank.loss;
  const uint64_t steps = rank.history.steps();
  const uint64_t skipped = rank.history.skipped_in_a_row();
  // A scaled loss overflows until the scale has come down.
  const bool may_be_scale = loss.latest.kind() == pb::Loss::INFINITE && skipped > 0;
  const bool is_nonfinite = loss.latest.kind() != pb::Loss::FINITE &&
                            steps + 1 >= loss.since_step + kMinNonfiniteSteps && !may_be_scale;
  if (!is_nonfinite && skipped < kMinSkippedUpdates) return std::nullopt;

  Finding finding{.id = catalog::kNonfiniteLoss.id,
                  .kind = Finding::Kind::kOngoing,
                  .severity = Severity::kError,
                  .first_step = is_nonfinite ? loss.since_step : steps + 1 - skipped,
                  .last_step = steps,
                  .location = PlaceOf(view.stacks(), loss.latest.stack())};
  const StepAggregate& steady = rank.history.steady();
  finding.lost_s = steady.StepSeconds() * (SaturatingSub(steps, finding.first_step) + 1);
  if (is_nonfinite) {
    const char* value = loss.latest.kind() == pb::Loss::INFINITE ? "infinite" : "NaN";
    if (loss.was_both) value = "infinite or NaN";
    const uint64_t earliest = EarliestBadStep(rank);
    const bool is_exact = earliest == loss.since_step;
    finding.message = absl::StrFormat("the loss has been %s since %s, so nothing is being learned", value,
                                      is_exact ? "step " + FormatCount(earliest)
                                               : absl::StrFormat("one of steps %s-%s", FormatCount(earliest),
                                                                 FormatCount(loss.since_step)));
    finding.help = absl::StrFormat(
        "stop, and go back to a checkpoint from before %s for NaN or inf, and try a lower learning rate or "
        "gradient clipping",
        is_exact ? "that step; check its batch" : "those steps; check their batches");
  } else {
    finding.message = absl::StrFormat("the GradScaler has skipped %s in a row, so nothing is being learned",
                                      FormatCount(skipped, "update"));
    finding.help =
        "the gradients are NaN or infinite at any scale: find the operator with "
        "`torch.autograd.detect_anomaly()`, and run it in float32 or bfloat16";
  }
  return finding;
}

}  // namespace

constexpr FindingType catalog::kNonfiniteLoss = {
    .id = "nonfinite-loss",
    .meaning = "The loss is NaN or infinite, so nothing is being learned.",
    .rule =
        "The tensor that backward starts from is not finite for three steps, or a GradScaler skips 30 "
        "updates in a row. No synchronisation is added, so a loss on a GPU is seen only if the job reads it "
        "with `.item()` while that tensor lives. On a CPU, passes of under 25 ms are looked at ten times a "
        "second.",
    .fixes = "Go back to an earlier checkpoint. Check the batch, lower the learning rate, or clip gradients.",
    .detectors = {{.pace = Pace::kUrgent, .of_rank = DetectNonfiniteLoss, .order = 60}},
    .leaves_pace_unchanged = true,
};

}  // namespace stallwatch
