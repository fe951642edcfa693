// slow-operator: products or convolutions take far longer than this device needs for their shapes.
//
// support/slow_calls.h finds them. With a known cause that is a warning, and without one a note. The detector
// must not flag calls that are small or bound by memory, depthwise convolutions, or a machine that is busy.
#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/slow_calls.h"
#include "collector/diagnose/support/work_cost.h"
#include "collector/knowledge/tensor_types.h"

namespace stallwatch {
namespace {

// This is the subject of a finding whose operators run between the steps, as when a batch is prepared.
constexpr std::string_view kOutsideModel = "outside";

struct SlowOperatorText {
  std::string what;
  std::string fix;
};

SlowOperatorText WordSlowCalls(const Rank& rank, const SlowCalls& slow) {
  const char* const library = rank.UsesGpu() ? "cuDNN" : "oneDNN";
  switch (slow.cause) {
    case SlowCause::kLibraryOff:
      return {absl::StrFormat("convolutions without %s", library),
              absl::StrFormat("leave `torch.backends.%s.enabled` on", rank.UsesGpu() ? "cudnn" : "mkldnn")};
    case SlowCause::kIntegers:
      return {"products of integer matrices",
              "multiply them as `.float()`, which is exact up to 2**24, or as `.double()`"};
    case SlowCause::kOddSize:
      return {"half-precision products with a size that is no multiple of 8",
              "round that layer's width, or the vocabulary, up to a multiple of 64"};
    case SlowCause::kFallback:
      return {absl::StrFormat("convolutions that fall back from %s to PyTorch's slow kernel", library),
              slow.worst->facts->work->type == kFloat64Type
                  ? "use float32, which changes the numbers slightly"
                  : absl::StrFormat(
                        "try another type, or a release of PyTorch other than %s; if the kernel is as "
                        "large as its stride, use a `Linear` on the patches",
                        rank.versions.torch().empty() ? "this" : rank.versions.torch())};
    default:
      return {"operators that are slow for their shapes",
              rank.UsesGpu()
                  ? "try contiguous inputs, `torch.backends.cudnn.benchmark = True`, or another release "
                    "of PyTorch"
                  : "if values there have decayed to nearly zero, call `torch.set_flush_denormal(True)`; "
                    "else try contiguous inputs, or another release of PyTorch"};
  }
}

std::optional<Finding> DetectSlowOperator(const RankView& view) {
  const std::optional<StepWork> work = TimedWork(view);
  if (!work) return std::nullopt;
  for (const SlowCalls& slow : FindSlowCalls(view, *work)) {
    std::optional<Cost> cost = JudgeSavedWork(view, *work, slow.lost_ns);
    if (!cost || slow.cause == SlowCause::kHalfOnHost) continue;
    const bool knows_fix = slow.cause != SlowCause::kUnknown;
    if (!knows_fix && cost->severity == Severity::kNote) continue;
    if (!knows_fix) cost->severity = Severity::kNote;
    const SlowOperatorText text = WordSlowCalls(view.rank, slow);
    Finding finding = LastingFinding(catalog::kSlowOperator, *cost);
    finding.message =
        text.what + " take " + DescribeShareOfStep(view.window(), InWindowNs(view, *work, slow.ns));
    const bool fits_between_steps = 2 * view.window().phase_ns[pb::PHASE_OTHER] > cost->lost_ns;
    if (slow.worst->call->module() == 0 && !slow.worst->IsBackward() && fits_between_steps)
      finding.subject = kOutsideModel;
    DescribeSlowCalls(finding, view, slow);
    finding.help = text.fix;
    if (knows_fix) Advise(finding, view, *cost, text.fix);
    return finding;
  }
  return std::nullopt;
}

}  // namespace

constexpr FindingType catalog::kSlowOperator = {
    .id = "slow-operator",
    .meaning = "Products or convolutions run far below what this device does for such shapes.",
    .rule =
        "They lose a fifth of the time, and take 2.5 times what their operations and bytes need, for a "
        "reason that shows: cuDNN or oneDNN is off or has no kernel, or a half-precision size is no multiple "
        "of 8. For matrices of integers on a CPU, 1.5 times is enough. Without a reason they must take 10 "
        "times as long, and get a note. On a GPU this needs kernel times.",
    .fixes =
        "Leave cuDNN and oneDNN on, multiply in a floating-point type, round sizes up to a multiple of 64, "
        "or "
        "change the release of PyTorch. On a CPU, try `torch.set_flush_denormal(True)`.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectSlowOperator, .order = 90}},
    .explains = {{&kSlowBackward, Reach::kSameRank}, {&kLoopOverhead, Reach::kSameRank, kOutsideModel}},
    .explained_by = {{&kCpuContention, Reach::kSameRank},
                     {&kGpuThrottled, Reach::kSameRank},
                     {&kDuplicateGpu, Reach::kSameRank},
                     {&kSlowDtype, Reach::kSameRank}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
