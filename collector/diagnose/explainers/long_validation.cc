// long-validation: validation takes much of the run.
//
// Validation comes seldom, so this detector judges the whole run since start-up, and not a window. How much
// of it is right is the user's choice, which makes it a note unless it is most of the run, or holds a sink
// that would be a warning in training. The longest validation does not count towards a warning, so that one
// final test cannot raise it, and so that the share cannot overshoot just after a validation.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/sink_text.h"
#include "collector/ledger/host_charges.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

constexpr double kWarningShareOfValidation = 0.5;
// The advice is to validate so much less often that it takes about this share of the run.
constexpr double kAdvisedShareOfValidation = 0.1;
// A sink is named as the cause if it takes this share of validation.
constexpr double kMinSinkShareOfValidation = 0.3;
// In a shorter run, the share says little of a real one.
constexpr uint64_t kMinRunToJudgeValidation = 2 * kSecond;

void AdviseOnRun(Finding& finding, uint64_t run_ns, double gain_ns, std::string_view fix) {
  finding.speedup = Share(run_ns, run_ns - gain_ns);
  finding.help = absl::StrFormat("%s; the run would be up to %s faster", fix, FormatFactor(finding.speedup));
}

std::optional<Finding> DetectLongValidation(const RankView& view) {
  const StepHistory& history = view.rank.history;
  const uint64_t validation_ns = ValidationNs(view.rank);
  const uint64_t run_ns = validation_ns + history.steady().PacedNs();
  // Single validations are timed on the host, which may first wait for the GPU to finish training.
  const double own_share = Share(validation_ns, HostValidationNs(view.rank));
  const uint64_t longest_ns =
      ClampToU64(own_share * std::max(history.steady().phase_peaks[pb::PHASE_EVAL].first,
                                      history.unsteady().phase_peaks[pb::PHASE_EVAL].first));
  const double share = Share(validation_ns, run_ns);
  const double recurring_share =
      Share(SaturatingSub(validation_ns, longest_ns), SaturatingSub(run_ns, longest_ns));
  const double limit = view.thresholds().warning_share;
  // A job may take one step, as a trial, and then only run its model.
  const bool has_trained = history.steady().steps > 0;
  const bool is_judged = has_trained || (view.rank.HasFinished() && history.steps() > 0);
  if (!is_judged || run_ns < kMinRunToJudgeValidation ||
      (view.rank.HasFinished() ? share : recurring_share) < limit)
    return std::nullopt;

  Ledger ledger = SteadyLedger(view, history.steady());
  std::ranges::copy(ChargeHost(view, history.unsteady()).entries, std::back_inserter(ledger.entries));
  const std::vector<Sink> sinks = FindSinks(view, ledger, pb::PHASE_EVAL);
  const double sink_share = sinks.empty() ? 0 : std::min(1.0, Share(sinks.front().ns, validation_ns));
  if (!has_trained && sink_share < kMinSinkShareOfValidation) return std::nullopt;
  // A GPU may hide the host's time, and nothing times its kernels during validation.
  const bool has_costly_sink = sink_share * recurring_share >= limit && !view.rank.UsesGpu();
  const double ratio = Share(validation_ns, run_ns - validation_ns);
  const Occasions& validations = history.validations();
  Finding finding{.id = catalog::kLongValidation.id,
                  .kind = Finding::Kind::kOngoing,
                  .severity = recurring_share > kWarningShareOfValidation || has_costly_sink
                                  ? Severity::kWarning
                                  : Severity::kNote,
                  .first_step = validations.first_step,
                  .last_step = validations.last_step,
                  .lost_s = Seconds(validation_ns),
                  .phase = pb::PHASE_EVAL,
                  .message = absl::StrFormat("validation takes %s as long as training",
                                             ratio < 1 ? FormatPercent(ratio) : FormatFactor(ratio)),
                  .notes = {absl::StrFormat(
                      "it has run %s, for %s each", FormatCount(validations.count, "time"),
                      FormatDuration(Seconds(own_share * Share(validations.ns, validations.count))))}};
  if (!has_trained) {
    finding.first_step = finding.last_step = history.steps();
    finding.message = "running the model after training takes " + FormatDuration(Seconds(validation_ns));
    finding.notes.clear();
  }
  if (sink_share >= kMinSinkShareOfValidation) {
    const Sink sink = SplitByFix(view.stacks(), sinks.front()).first;
    const uint64_t sink_ns = std::min(sink.ns, validation_ns);
    finding.notes.push_back(absl::StrFormat("%s of it is %s", FormatPercent(Share(sink_ns, validation_ns)),
                                            NameSink(view, sink)));
    AdviseOnRun(finding, run_ns, sink_ns, DescribeSink(finding, view, sink));
    return finding;
  }
  finding.location = PlaceThatCallsModel(view.stacks(), ledger, pb::PHASE_EVAL);
  const double advised_ns =
      (run_ns - validation_ns) * kAdvisedShareOfValidation / (1 - kAdvisedShareOfValidation);
  const double factor = std::max(2.0, std::round(Share(validation_ns, advised_ns)));
  AdviseOnRun(finding, run_ns, validation_ns * (1 - 1 / factor),
              absl::StrFormat("validate %.0f times less often, or on that much less data", factor));
  return finding;
}

}  // namespace

constexpr FindingType catalog::kLongValidation = {
    .id = "long-validation",
    .meaning = "Validation takes much of the run.",
    .rule =
        "It is a note from a fifth of the time that training and validation take together. It is a warning "
        "above half, or if one function's waits or Python within it take a fifth. The longest validation "
        "does not count towards a warning. After a single step of training, only such a function gets a "
        "note.",
    .fixes =
        "Validate less often, or on a part of the data. Compute costly metrics once, after the last batch. "
        "Give the validation's DataLoader workers and a larger batch.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectLongValidation}},
};

}  // namespace stallwatch
