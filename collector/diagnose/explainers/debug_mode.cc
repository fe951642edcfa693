// debug-mode: autograd's anomaly detection, or CUDA_LAUNCH_BLOCKING, was left on.
//
// Both slow every step alike, so there is no faster step to compare with. The signal is the setting itself,
// which the shim reports. The detector must not flag a run of a few steps, in which someone is debugging on
// purpose, nor CUDA_LAUNCH_BLOCKING in a job that uses no GPU.
#include <absl/strings/str_format.h>

#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

std::optional<Finding> DetectDebugMode(const RankView& view) {
  const pb::Status& status = view.rank.status;
  const StepAggregate& window = view.window();
  const bool blocks_launches = status.launch_blocking() && view.rank.UsesGpu();
  if (!IsLongEnough(window) || (!status.anomaly_mode() && !blocks_launches)) return std::nullopt;

  if (!status.anomaly_mode()) {
    Finding finding = LastingFinding(catalog::kDebugMode, {&window, 0, Severity::kWarning});
    finding.subject = "launch blocking";
    finding.message =
        "CUDA_LAUNCH_BLOCKING is set, so the host waits for every kernel before it launches the next";
    finding.help = "unset CUDA_LAUNCH_BLOCKING, unless you are looking for a kernel that fails";
    return finding;
  }
  const uint64_t tracebacks_ns =
      Sum(window, [&](const SampleKey& key) {
        return IsTrainingSample(key) && (view.stacks().Activities(key.stack) & kRecordingTraceback) != 0;
      }).ns;
  Finding finding = LastingFinding(catalog::kDebugMode, {&window, tracebacks_ns, Severity::kWarning});
  finding.subject = "anomaly";
  finding.message =
      "autograd's anomaly detection is on: it records a traceback for every operator and checks every "
      "gradient";
  finding.location = PlaceOf(view.stacks(), status.anomaly_stack());
  if (tracebacks_ns > 0)
    finding.notes.push_back("the tracebacks alone take " + DescribeShareOfStep(window, tracebacks_ns));
  finding.help = "remove `set_detect_anomaly(True)` or `detect_anomaly`, unless you are looking for a NaN";
  return finding;
}

// Anomaly detection formats a traceback for every operator, and looks for the source files to do so.
bool ClaimsDebugging(const KindOfTime& time) { return time.Computes() || time.account == Account::kIo; }

}  // namespace

constexpr FindingType catalog::kDebugMode = {
    .id = "debug-mode",
    .meaning = "A debugging aid that slows every step was left on.",
    .rule =
        "Anomaly detection is on during backward, or `CUDA_LAUNCH_BLOCKING` is set in a GPU job, for 5 steps "
        "and 2 s.",
    .fixes = "Turn it off, or silence this with `STALLWATCH_IGNORE=debug-mode` while you debug.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectDebugMode, .order = 180}},
    .claims = ClaimsDebugging,
    .explains = {{&kSlowBackward, Reach::kSameRank},
                 {&kHostSync, Reach::kSameRank},
                 {&kSlowStep, Reach::kSameRank}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
