#include <absl/strings/str_format.h>

#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

std::optional<Finding> DetectDebugMode(const RankView& view) {
  const pb::Status& status = view.rank.status;
  const StepAggregate& window = view.window();
  const bool blocks_launches = status.launch_blocking() && view.rank.UsesGpu();
  // A few steps of it are debugging, and meant.
  if (!IsLongEnough(window) || (!status.anomaly_mode() && !blocks_launches)) return std::nullopt;

  if (!status.anomaly_mode()) {
    Finding finding = LastingFinding(id::kDebugMode, {&window, 0, Severity::kWarning});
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
  Finding finding = LastingFinding(id::kDebugMode, {&window, tracebacks_ns, Severity::kWarning});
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

}  // namespace stallwatch
